#pragma once

#include "gpu/choice.h"

/* Narrows a choice to `count` GPUs that nobody uses, as close to each other as there are, and
 * claims them. Returns the descriptor that holds the claims, or fails with EBUSY. */
int claim_free_gpus(struct machine *machine, size_t count, struct choice *choice,
                    struct error *err);
