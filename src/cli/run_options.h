/* The options of `run`, and what they and the image's settings make of a container. */
#pragma once

#include "base/json.h"
#include "cli/command.h"
#include "sandbox/spec.h"

extern const struct option_spec run_options[];

/* What does not depend on the image, so that a slip shows before a long pull. */
int read_run_options(const struct arguments *args, struct sandbox *sandbox, struct error *err);
/* The command, the environment, the directory and the user. `config` is the image's. */
int read_process_options(const struct arguments *args, json_object *config, struct sandbox *sandbox,
                         struct error *err);
