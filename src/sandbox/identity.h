/* The user namespace, in which the container's user is the caller. */
#pragma once

#include "sandbox/spec.h"

/* Writes the id maps of a process that has just made its user namespace, in which our own ids are
 * `uid` and `gid`. */
int map_identity(pid_t pid, uid_t uid, gid_t gid, bool caller_is_root, struct error *err);

/* After a refusal with `code`: says what blocks user namespaces here, and how to allow them. */
int explain_blocked_namespaces(int code, struct error *err);
