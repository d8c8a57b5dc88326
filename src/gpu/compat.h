/* CUDA's forward compatibility: an image's newer libcuda over the host's older kernel module. */
#pragma once

#include "base/tree.h"
#include "gpu/choice.h"

/* Appends the image's compatibility libraries to `paths` if they are of a newer branch than the
 * driver and are known to work with it and with every chosen GPU. Elsewhere they would fail with
 * error 803 or 804, where the host's own may well do. */
void add_compat_libraries(struct machine *machine, const struct choice *choice,
                          const struct tree *image, struct strlist *paths);
