/* One GPU, and the work that tests give it.
 *
 * Its first error sticks in `fault`, and every call after that does nothing and yields zero. So a
 * test reads as a list of steps. Work goes to the default stream, which waits for the others. */
#pragma once

#include "base/alloc.h"
#include "selftest/worker/cuda.h"

constexpr uint64_t MEBIBYTE = 1 << 20;
constexpr int FIRST_SM = 50;
constexpr int STREAM_COUNT = 3;
constexpr int MODULE_COUNT = 3;

enum kernel {
    KERNEL_NOTHING,
    KERNEL_FILL,
    KERNEL_CHECK,
    KERNEL_COPY,
    KERNEL_CHECKSUM,
    KERNEL_FILL_NUMBERS,
    KERNEL_CHECK_SUMS,
    KERNEL_WEIGH,
    KERNEL_MULTIPLY_SINGLE,
    KERNEL_MULTIPLY_HALF,
    KERNEL_COUNT
};

struct allocation {
    uint64_t device;
    void *pinned;
};

struct gpu {
    struct error fault; /* with EBUSY, ENOMEM or ENOTSUP the test is skipped; else it has failed */
    unsigned number;    /* as the user knows it */
    int device;
    char name[256], address[16], uuid[40];
    int sm; /* 90 for compute capability 9.0 */
    int processors;
    void *sensors;       /* its handle in NVML, or null */
    bool is_shared;      /* somebody else uses it, so we take little of its memory */
    uint64_t most_room;  /* that the user allows a test; 0 for no limit */
    double others_bytes; /* of its memory, in use before we came */

    /* From the first gpu_use() on. */
    void *context, *events[2], *streams[STREAM_COUNT], *modules[MODULE_COUNT];
    void *kernels[KERNEL_COUNT];
    double context_seconds;
    uint64_t context_bytes; /* all that was in use just after, by anybody */
    uint64_t tally;         /* the address of a struct tally */
    struct allocation *allocations;
    size_t allocation_count;
};

#define gpu_fail(gpu, ...) ((gpu)->fault.code ? (void)0 : error_set(&(gpu)->fault, __VA_ARGS__))
#define CUDA(gpu, function, ...)                                                                   \
    ((gpu)->fault.code ? (void)0                                                                   \
                       : (void)cuda_check(#function, cuda.function(__VA_ARGS__), &(gpu)->fault))

/* Learns what needs no context. `ordinal` is CUDA's. */
void gpu_open(struct gpu *gpu, int ordinal);
int gpu_attribute(struct gpu *gpu, int attribute);
/* Sends the calls that follow to this GPU. The first time, that creates its context. */
void gpu_use(struct gpu *gpu);

/* How much of the free memory a test may take. */
uint64_t gpu_room(struct gpu *gpu);
/* The largest power of two up to `most` of which `count` fit in that room. */
uint64_t gpu_portion(struct gpu *gpu, uint64_t most, unsigned count);
/* Both last until gpu_release(). */
uint64_t gpu_allocate(struct gpu *gpu, uint64_t size);
void *gpu_allocate_pinned(struct gpu *gpu, uint64_t size);
/* Frees them, whatever the fault. */
void gpu_release(struct gpu *gpu);
/* Waits for the data. */
void gpu_read(struct gpu *gpu, void *to, uint64_t from, uint64_t size);

/* Blocks for a kernel that shares out `count` items. */
uint64_t blocks_for(uint64_t count);
void gpu_launch_with(struct gpu *gpu, void *stream, enum kernel kernel, uint64_t blocks,
                     uint64_t *values, size_t count);
#define gpu_launch(gpu, stream, kernel, blocks, ...)                                               \
    gpu_launch_with((gpu), (stream), (kernel), (blocks), (uint64_t[]){__VA_ARGS__},                \
                    LENGTH(((uint64_t[]){__VA_ARGS__})))

/* A stopwatch on the GPU. Reading it waits for the work. */
void gpu_start_timer(struct gpu *gpu);
void gpu_stop_timer(struct gpu *gpu);
double gpu_read_timer(struct gpu *gpu);
/* The seconds that `step` takes, once warm: the best of a few batches of about 10 ms. */
double gpu_time(struct gpu *gpu, void (*step)(void *), void *context);
