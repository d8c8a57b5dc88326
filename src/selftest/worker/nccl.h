/* NCCL, where the machine or the image has it. As in gpu.h, an error sticks to a GPU. */
#pragma once

#include "selftest/worker/gpu.h"

struct nccl_id {
    char bytes[128];
};

struct nccl {
    int (*ncclGetVersion)(int *);
    const char *(*ncclGetErrorString)(int);
    int (*ncclGetUniqueId)(struct nccl_id *);
    int (*ncclCommInitRank)(void **, int, struct nccl_id, int);
    int (*ncclGroupStart)();
    int (*ncclGroupEnd)();
    int (*ncclAllReduce)(uint64_t, uint64_t, size_t, int, int, void *, void *);
};

constexpr int NCCL_FLOAT = 7;
constexpr int NCCL_SUM = 0;

/* nccl_load() fills it in. */
extern struct nccl nccl;

/* Also has it log its transports to stdout. Without NCCL, the test cannot run. */
void nccl_load(struct gpu *gpu);
void nccl_check(struct gpu *gpu, const char *function, int code);

#define NCCL(gpu, function, ...)                                                                   \
    ((gpu)->fault.code ? (void)0 : nccl_check((gpu), #function, nccl.function(__VA_ARGS__)))
