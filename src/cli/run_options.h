/* The options of `run`, and what they and the image's settings make of a container. */
#pragma once

#include "base/json.h"
#include "cli/command.h"
#include "sandbox/spec.h"

extern const struct option_spec run_options[];

/* What does not depend on the image, so that a slip shows before a long pull. */
int read_run_options(const struct arguments *args, struct sandbox *sandbox, struct error *err);
/* `config` is the image's. */
void read_image_variables(json_object *config, struct sandbox *sandbox);
/* The command, the user's variables, the directory and the user. */
int read_process_options(const struct arguments *args, json_object *config, bool is_rank,
                         struct sandbox *sandbox, struct error *err);
