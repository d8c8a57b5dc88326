/* User namespaces that gpubox itself enters, before it starts any container.
 *
 * Processes in sibling user namespaces may not read each other's memory, which is how MPI moves
 * large messages. So the ranks on one node share one, and each has its own mounts. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* A new one, in which our own ids are these. The first only returns its descriptor. */
int make_user_namespace(uid_t uid, gid_t gid, bool caller_is_root, struct error *err);
int enter_user_namespace(uid_t uid, gid_t gid, struct error *err);
/* One in which we keep our ids, together with all who give the same `tag` and a descriptor of the
 * same file, open to read and write. The file is only locked, so nothing is left behind. Others can
 * join for as long as the caller closes no descriptor of that file. */
int enter_common_identity(int file, const char *tag, struct error *err);
