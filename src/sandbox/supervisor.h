/* The process that stays outside while a container runs. */
#pragma once

#include "sandbox/spec.h"

/* Runs a container to its end, and returns its exit status. If gpubox itself fails, that is -1; if
 * the command cannot be run, it is 126 or 127, and `err` has a code too. `tell` gets lines for the
 * user. No other thread may run, and signals stay blocked afterwards. */
int sandbox_run(struct sandbox *sandbox, void (*tell)(const char *line), struct error *err);
