/* How setup and egpu show a plan and carry it out. */
#pragma once

#include "setup/plan.h"

/* Prints the steps and the notes. Fails if the plan has an obstacle. */
int show_plan(struct plan *plan, bool as_json, struct error *err);
/* Takes the steps, and names each on stderr. */
int apply_plan(struct plan *plan, struct error *err);
