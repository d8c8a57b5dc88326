/* What apt or dnf would really do to this machine, asked just before they do it. */
#pragma once

#include "setup/plan.h"

/* It waits for a boot's own upgrade, mends an installation that was stopped, and keeps settings. */
#define APT_GET "apt-get -y -f -o DPkg::Lock::Timeout=600 -o DPkg::Options::=--force-confold"

/* False in a sysroot, whose database is not read. */
bool rpm_has(struct plan *plan, const char *package);

/* Notes in the journal the packages that a step will add and remove. Fails if it would remove one
 * that is no part of NVIDIA's driver, or add a branch past the step's last. */
int transaction_record(struct plan *plan, const struct step *step, struct error *err);
/* Takes a STEP_RETRACT. */
int transaction_retract(struct plan *plan, const struct step *step, struct error *err);
