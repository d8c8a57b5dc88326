/* The user namespace, in which the container's user is the caller. */
#pragma once

#include "sandbox/spec.h"

/* Writes the id maps of a process that has just made its user namespace. */
int map_identity(pid_t pid, const struct sandbox *sandbox, struct error *err);
/* Maps one user and one group, as `inside`, to `outside`. */
int map_one_identity(pid_t pid, uid_t inside_uid, gid_t inside_gid, uid_t outside_uid,
                     gid_t outside_gid, struct error *err);
/* After a refusal with `code`: says what blocks user namespaces here, and how to allow them. */
int explain_blocked_namespaces(int code, struct error *err);
