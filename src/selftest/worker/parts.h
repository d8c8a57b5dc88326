/* The tests. Each records its figures, and leaves what went wrong in a GPU's fault. */
#pragma once

#include "selftest/worker/gpu.h"
#include "selftest/worker/settings.h"

struct trial {
    struct settings settings;
    struct gpu *gpus;
    size_t count;
    double driver_seconds; /* to load and start NVML and CUDA */
};

/* Records the facts about one of the GPUs. */
void describe_gpu(const struct trial *trial, struct gpu *gpu);
/* Leaves the fault EBUSY if somebody else uses the GPU, unless the settings allow sharing it. */
void give_way(const struct trial *trial, struct gpu *gpu);

/* Of one GPU. All but the first find it in use (gpu_use). */
void test_device(const struct trial *trial, struct gpu *gpu);
void test_context(const struct trial *trial, struct gpu *gpu);
void test_bandwidth(const struct trial *trial, struct gpu *gpu);
void test_streams(const struct trial *trial, struct gpu *gpu);
void test_matmul(const struct trial *trial, struct gpu *gpu);
void test_memory(const struct trial *trial, struct gpu *gpu);

/* Of them all. Those that are busy come with that fault. */
void test_peers(const struct trial *trial);
void test_allreduce(const struct trial *trial);
void test_burn(const struct trial *trial);

/* Whether a fault says that the test could not run, rather than that it failed. */
bool is_obstacle(const struct error *fault);
/* The first GPU that has failed, or else the first with an obstacle, or null. */
struct gpu *first_at_fault(const struct trial *trial);
