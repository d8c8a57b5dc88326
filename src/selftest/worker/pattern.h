/* Filling memory with known data, and checking it. A wrong value becomes the GPU's fault. */
#pragma once

#include "selftest/kernels/random.h"
#include "selftest/worker/gpu.h"

/* Word i is (random_word(seed, i) & mask) ^ flip. */
struct pattern {
    uint64_t seed, mask, flip;
};

/* Another one at each call and in each run, so that old data never passes for new. */
uint64_t new_seed();
struct pattern new_pattern();

/* Sizes are in bytes, and multiples of 16. `what` names the data in the fault. */
void pattern_fill(struct gpu *gpu, void *stream, uint64_t memory, uint64_t size, struct pattern);
void pattern_check(struct gpu *gpu, uint64_t memory, uint64_t size, struct pattern,
                   const char *what);
void pattern_check_host(struct gpu *gpu, const uint64_t *words, uint64_t size, struct pattern,
                        const char *what);

/* These go round a kernel that counts wrong values at gpu->tally. */
void tally_reset(struct gpu *gpu);
struct tally tally_read(struct gpu *gpu);

/* Runs a first kernel, and checks its results on the CPU. Returns how many there are. */
uint64_t try_kernel(struct gpu *gpu);
