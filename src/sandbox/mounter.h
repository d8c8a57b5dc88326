/* Mounting inside a root that we do not trust.
 *
 * Each place is opened inside the root and then named by its descriptor. The working directory must
 * be /proc/self/fd, so that a descriptor's name is just its number. Failures are -1 with errno set.
 */
#pragma once

#include <stdint.h>
#include <sys/mount.h>
#ifndef MOUNT_ATTR_SIZE_VER0 /* glibc before 2.36 */
#include <linux/mount.h>
#endif

#include "base/edit.h"
#include "base/text.h"

/* The name of a descriptor, or with `name`, of something in that directory. */
struct label name_in(int dir, const char *name);

int mount_in(int root, const char *source, const char *path, const char *type, unsigned long flags,
             const char *options);
int bind_in(int root, const char *source, const char *path);
/* Adds MOUNT_ATTR_* to the mount at `path` and to all below it. */
int restrict_in(int root, const char *path, uint64_t attributes);
/* Makes just the mount at `path` writable again. */
int unlock_in(int root, const char *path);

/* Makes what `edit` needs at `path`, and its parents, unless something is there. */
int make_place(int root, const char *path, const struct edit *edit);
/* Mounts an edit whose place is there, if it is of a kind that is mounted. */
int mount_edit(int root, const struct edit *edit);
