/* The layer that gpubox lays over an image at each start: its own files, the driver's links, and
 * places to mount on. None of it reaches the container's writable layer. */
#pragma once

#include "sandbox/spec.h"

/* Fills the empty directory `layer`. Edits below /dev and /proc are left to whoever mounts those.
 */
int generate_layer(const struct sandbox *sandbox, int layer, struct error *err);

/* The edits alone. `layer` may also be the image's one directory itself. */
int generate_edits(const struct tree *image, int layer, const struct edit_list *edits,
                   struct error *err);

/* The directories at the root that get mounts of their own. */
extern const char *const kernel_folders[3];
int make_kernel_folders(int dir);
bool is_on_own_mount(const char *path);
/* Makes what an edit needs as `name` in `dir`: the thing itself, or a place to mount it on. */
int make_edit(int dir, const char *name, const struct edit *edit);
