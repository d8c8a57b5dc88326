#pragma once

#include "sandbox/spec.h"

/* In a new user and mount namespace: builds the container's file tree and makes it the root. */
int enter_root(const struct sandbox *sandbox, struct error *err);
/* The same tree without /dev, /proc and /sys, for a container that does not run. Returns its root,
 * and leaves the working directory changed. */
int mount_files_only(const struct sandbox *sandbox, struct error *err);
