/* Docker's three ways to ask for a mount. None of them touches the host. */
#pragma once

#include "sandbox/spec.h"

/* -v [SOURCE:]TARGET[:OPTIONS] */
int sandbox_add_volume(struct sandbox *sandbox, const char *text, struct error *err);
/* An image's VOLUME. One that is not valid, or whose place is taken, is left out. */
void sandbox_add_image_volume(struct sandbox *sandbox, const char *target);
/* --mount type=TYPE,source=SOURCE,target=TARGET,... */
int sandbox_add_mount(struct sandbox *sandbox, const char *text, struct error *err);
/* --tmpfs TARGET[:OPTIONS] */
int sandbox_add_tmpfs(struct sandbox *sandbox, const char *text, struct error *err);
