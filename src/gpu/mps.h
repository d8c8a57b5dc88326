/* Limits on a GPU's memory and cores, through NVIDIA's Multi-Process Service.
 *
 * A user's containers with the same GPUs and the same memory limit share one daemon. A keeper
 * process starts it, proves that CUDA reaches it, and ends it when the last container has gone. */
#pragma once

#include "gpu/plan.h"
#include "store/store.h"

struct mps {
    int membership; /* 0 until it is joined */
    int lifeline;   /* it can be read once the daemon has ended */
};

/* Adds to the plan what its container needs to reach the daemon. `job` keeps a scheduler's jobs
 * apart, each of which ends its own processes. No other thread may run. */
int mps_join(const struct store *store, const char *job, struct gpu_plan *plan, struct mps *mps,
             struct error *err);
void mps_clear(struct mps *mps);
