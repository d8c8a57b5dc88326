/* What the user asks of selftest, and the command that starts a worker for it. */
#pragma once

#include <stdint.h>

#include "launcher/job.h"

struct selftest_request {
    const char *sysroot;
    const char *gpus;  /* the value of --gpus, or null */
    const char *image; /* or null, for the host */
    struct strlist parts;
    struct job job;
    bool shares, is_plain;
    uint64_t gpu_count; /* of those chosen; 0 for all, or one for each rank */
    double burn_seconds, timeout_seconds;
    uint64_t memory_bytes;                            /* of each GPU; 0 for all that is free */
    uint64_t least_bytes, most_bytes, factor, rounds; /* of the all-reduce */
};

/* Chooses the GPUs as `run` would. Without an image, that also sets this process's
 * CUDA_VISIBLE_DEVICES. Fails with ENODEV if the host is at fault. */
int worker_command(const struct selftest_request *request, struct strlist *words,
                   struct error *err);
