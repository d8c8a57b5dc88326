/* Where the store lies. A home directory on a cluster's disk cannot hold containers, so the store
 * then goes to the node's scratch space, which is purged from time to time. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define CHOOSE_ANOTHER_STORE "set GPUBOX_STORE to a directory on a local disk (ext4, XFS, Btrfs)"

/* Where the caller's store is, or would be. */
char *store_choose_path(bool *is_scratch, struct error *err);
/* Where it would be by default, on any disk; null with no HOME. */
char *store_usual_path();
/* Judges the file system that holds `path`, or that would hold it, and says how much room it has.
 */
int store_check_place(const char *path, uint64_t *room, struct error *err);
/* The same judgement, of a type in /proc/mounts. */
bool store_is_unfit_type(const char *type);
