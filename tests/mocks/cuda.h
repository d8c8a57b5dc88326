/* What the mocks of libcuda, cuBLAS and NCCL share. Their GPU's memory is the process's own, and
 * its work is done at once, but on a clock of its own, which runs as an H100's would. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

enum engine {
    ENGINE_COMPUTE,
    ENGINE_UP,
    ENGINE_DOWN,
    ENGINE_COUNT
};

constexpr double MEMORY_SPEED = 3e12;

static inline double setting(const char *name, double otherwise)
{
    return getenv(name) ? strtod(getenv(name), nullptr) : otherwise;
}

/* MOCK_SLOWDOWN multiplies the time of the compute engine. */
void mock_spend(void *stream, enum engine engine, double seconds);
/* By rows. `size` is that of a number. */
void mock_multiply(void *c, const void *a, const void *b, uint64_t n, uint64_t size);

struct mock_kernel {
    const char *name;
    double (*run)(const uint64_t *arguments); /* returns its seconds */
    int argument_count;
};

extern const struct mock_kernel mock_kernels[]; /* ends with {} */
