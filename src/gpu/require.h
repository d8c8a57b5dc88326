#pragma once

#include "gpu/choice.h"

/* Fails unless every NVIDIA_REQUIRE_* of `env` holds for every chosen GPU. */
int check_requirements(struct machine *machine, const struct choice *choice,
                       const struct strlist *env, struct error *err);
