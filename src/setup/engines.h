/* Steps for the container engines that a host has. */
#pragma once

#include "setup/setup.h"

void plan_engines(struct setup *setup);
/* Restarts an engine that runs, if no container does or `regardless`; else leaves a note. For a
 * name that is no engine's, it does nothing. */
void plan_restart(struct plan *plan, const char *engine, bool regardless);
/* An undo's guard: it does not remove an engine while containers run. `step` may be null. */
int guard_engine_packages(struct plan *plan, const struct step *step, struct error *err);
