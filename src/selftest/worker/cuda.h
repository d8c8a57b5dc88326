/* The CUDA driver API, from libcuda. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

constexpr int CUDA_OUT_OF_MEMORY = 2;
constexpr int CUDA_NO_DEVICE = 100;

enum attribute {
    ATTRIBUTE_PROCESSORS = 16,
    ATTRIBUTE_KERNEL_TIMEOUT = 17,
    ATTRIBUTE_INTEGRATED = 18,
    ATTRIBUTE_COMPUTE_MODE = 20,
    ATTRIBUTE_MAJOR = 75,
    ATTRIBUTE_MINOR = 76
};

struct cuda {
#define FUNCTION(name, suffix, ...) int (*name)(__VA_ARGS__); /* NOLINT: it is a declaration */
#include "selftest/worker/cuda.def"
#undef FUNCTION
    int (*cuDeviceGetUuid_v2)(uint8_t *, int); /* knows MIG instances; null before driver 470 */
    int version;                               /* 12040 for 12.4 */
    int device_count;
};

/* cuda_start() fills it in. */
extern struct cuda cuda;

/* Fails with ENOENT if the library does not load, and with ENODEV if it finds no GPU. */
int cuda_start(const char *library, struct error *err);
/* Turns what `function` returned into an error; ENOMEM if memory ran out. */
int cuda_check(const char *function, int code, struct error *err);
