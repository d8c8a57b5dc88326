#pragma once

#include "sandbox/spec.h"

/* Mounts a container's dev, proc and sys, with the edits below them, in the tmpfs `scratch`.
 * Nothing here depends on the image. See mounter.h for the working directory. */
int mount_kernel_files(const struct sandbox *sandbox, int scratch, struct error *err);
