/* Docker's three ways to ask for a mount. None of them touches the host. */
#pragma once

#include "sandbox/spec.h"

/* -v [SOURCE:]TARGET[:OPTIONS] */
int sandbox_add_volume(struct sandbox *sandbox, const char *text, struct error *err);
/* --mount type=TYPE,source=SOURCE,target=TARGET,... */
int sandbox_add_mount(struct sandbox *sandbox, const char *text, struct error *err);
/* --tmpfs TARGET[:OPTIONS] */
int sandbox_add_tmpfs(struct sandbox *sandbox, const char *text, struct error *err);
