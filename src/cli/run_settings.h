/* The options of `run` that other commands read later, in the container's settings. */
#pragma once

#include "base/json.h"
#include "cli/command.h"
#include "sandbox/spec.h"

bool asks_for_restart(const struct arguments *args);
/* `summary` is the image's. With null for that, it only checks the options. */
int read_run_settings(const struct arguments *args, json_object *summary,
                      const struct sandbox *sandbox, json_object *settings, struct error *err);
