/* Runs a worker, and sees to it that it ends. */
#pragma once

#include "selftest/results.h"

/* Once it has started, which may take the pull of an image, it gets `seconds` for each record.
 * Fails only if it never starts, with ENOEXEC if the cause is untold. A hang or a crash goes into
 * the results. */
int session_run(const struct strlist *command, double seconds, struct results *results,
                struct error *err);
