#pragma once

#include "sandbox/spec.h"

/* Settles the container's user from Docker's USER[:GROUP] (may be null or empty), by name or by
 * number. It sets HOME unless that is set, and adds the passwd and group entries that are missing.
 */
int sandbox_set_user(struct sandbox *sandbox, const char *text, struct error *err);
