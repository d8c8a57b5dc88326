/* The programs that a plan runs on this machine. A command is words with spaces between them. */
#pragma once

#include "setup/plan.h"

/* What the program prints goes to stderr. Unless it `asks`, it has no input. */
int command_run(struct plan *plan, const char *command, bool asks, struct error *err);
/* Runs one that changes nothing, and returns the lines that it prints. If `status` is null, any
 * exit status but 0 is a failure. */
char **command_ask(struct plan *plan, const char *command, int *status, struct error *err);
