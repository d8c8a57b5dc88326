/* systemd's units and udev's rules.
 *
 * No plan runs 'systemctl daemon-reload', which can take the GPU from running containers. systemd
 * reads a new unit when it is first started, and udev notices new rules by itself. */
#pragma once

#include "setup/plan.h"

#define UNIT_FOLDER "/etc/systemd/system"
#define RULES_FOLDER "/etc/udev/rules.d"

/* The path of gpubox, for files that have root run it. If it is unfit for that, the plan is
 * refused. */
const char *program_for_root(struct plan *plan);

bool has_systemd(struct plan *plan);
bool systemd_runs(struct plan *plan);
/* The text of a unit that the host has, or null. */
const char *unit_text(struct plan *plan, const char *name);
/* Whether it is enabled, or masked. */
bool unit_is_settled(struct plan *plan, const char *name);

/* Writes a file of packaging/, with gpubox's own path in it, under the name `name`. A unit is
 * enabled too. */
void plan_unit(struct plan *plan, const char *name);
void plan_rules(struct plan *plan, const char *source, const char *name);
/* Enables a package's unit; with `now`, starts it too. */
void plan_service(struct plan *plan, const char *name, bool now);
