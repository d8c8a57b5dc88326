/* Copies between the host and a GPU, within a GPU, and between GPUs. */
#include <errno.h>

#include "base/cleanup.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/record.h"
#include "selftest/worker/sensors.h"

/* Large enough that neither caches nor the cost of a call count. */
constexpr uint64_t OVER_LINK = 128 * MEBIBYTE;
constexpr uint64_t WITHIN_GPU = 2048 * MEBIBYTE;
constexpr uint64_t COPY_ITEM = 16;

struct copy {
    struct gpu *gpu, *peer;
    uint64_t to, from, size;
    void *host;
};

static void download(void *context)
{
    struct copy *copy = context;

    CUDA(copy->gpu, cuMemcpyDtoHAsync, copy->host, copy->from, copy->size, nullptr);
}

static void upload(void *context)
{
    struct copy *copy = context;

    CUDA(copy->gpu, cuMemcpyHtoDAsync, copy->to, copy->host, copy->size, nullptr);
}

static void copy_by_driver(void *context)
{
    struct copy *copy = context;

    CUDA(copy->gpu, cuMemcpyDtoDAsync, copy->to, copy->from, copy->size, nullptr);
}

/* It is fastest with one item for each thread. */
static void copy_by_kernel(void *context)
{
    struct copy *copy = context;
    uint64_t count = copy->size / COPY_ITEM;

    gpu_launch(copy->gpu, nullptr, KERNEL_COPY, count / BLOCK_THREADS, copy->to, copy->from, count);
}

static void copy_to_peer(void *context)
{
    struct copy *copy = context;

    CUDA(copy->gpu, cuMemcpyPeerAsync, copy->to, copy->peer->context, copy->from,
         copy->gpu->context, copy->size, nullptr);
}

/* Leaves the record open if it returns true. */
static bool time_link(struct copy *copy, const char *name, void (*step)(void *))
{
    if (!figure_begin(copy->gpu, name, (double)copy->size / gpu_time(copy->gpu, step, copy)))
        return false;
    record_link(copy->gpu);
    return true;
}

/* What came down goes up again, to another place. */
static void test_host(struct copy copy, const char *down, const char *up)
{
    struct pattern pattern = new_pattern();

    pattern_fill(copy.gpu, nullptr, copy.from, copy.size, pattern);
    if (time_link(&copy, down, download))
        record_end();
    pattern_check_host(copy.gpu, copy.host, copy.size, pattern, "a copy to the host");
    if (time_link(&copy, up, upload))
        record_end();
    pattern_check(copy.gpu, copy.to, copy.size, pattern, "a copy from the host");
}

/* The memory both reads and writes each byte, and its rating counts both. */
static void test_within(struct copy copy, const char *name, void (*step)(void *))
{
    struct pattern pattern = new_pattern();

    pattern_fill(copy.gpu, nullptr, copy.from, copy.size, pattern);
    record_figure(copy.gpu, name, 2 * (double)copy.size / gpu_time(copy.gpu, step, &copy), nullptr);
    pattern_check(copy.gpu, copy.to, copy.size, pattern, "a copy within the GPU");
}

void test_bandwidth(const struct trial *, struct gpu *gpu)
{
    uint64_t size = gpu_portion(gpu, WITHIN_GPU, 2);
    struct copy within = {gpu, nullptr, gpu_allocate(gpu, size), gpu_allocate(gpu, size), size};
    struct copy over = within;

    over.size = size < OVER_LINK ? size : OVER_LINK;
    over.host = gpu_allocate_pinned(gpu, over.size);
    test_host(over, "pinned-to-host", "pinned-to-device");

    autofree void *pageable = over.host = xmalloc(over.size);
    test_host(over, "pageable-to-host", "pageable-to-device");
    test_within(within, "device-copy", copy_by_driver);
    test_within(within, "kernel-copy", copy_by_kernel);
}

/* Without peer access, the driver goes through the host's memory. */
static void test_pair(struct copy copy)
{
    struct gpu *gpu = copy.gpu, *peer = copy.peer;
    autofree char *what = xasprintf("a copy from GPU %u", gpu->number);
    struct pattern pattern = new_pattern();
    int is_direct = 0;

    gpu_use(gpu);
    CUDA(gpu, cuDeviceCanAccessPeer, &is_direct, gpu->device, peer->device);
    if (is_direct)
        CUDA(gpu, cuCtxEnablePeerAccess, peer->context, 0);
    pattern_fill(gpu, nullptr, copy.from, copy.size, pattern);
    if (time_link(&copy, "peer-copy", copy_to_peer)) {
        record_number("peer", peer->number);
        record_number("direct", is_direct);
        record_number("nvlinks", sensors_nvlinks(gpu, peer->address));
        record_end();
    }
    if (is_direct)
        CUDA(gpu, cuCtxDisablePeerAccess, peer->context);
    if (gpu->fault.code)
        return;
    gpu_use(peer);
    pattern_check(peer, copy.to, copy.size, pattern, what);
}

void test_peers(const struct trial *trial)
{
    autofree uint64_t *memory = xcalloc(trial->count, sizeof *memory);
    struct gpu *gpus = trial->gpus;
    uint64_t size = 2 * OVER_LINK;

    for (size_t i = 0; i < trial->count; i++) {
        gpu_use(&gpus[i]);
        if (!gpus[i].fault.code)
            size = gpu_portion(&gpus[i], size, 1);
        memory[i] = gpu_allocate(&gpus[i], size);
    }
    for (size_t from = 0; from < trial->count; from++)
        for (size_t to = 0; to < trial->count; to++)
            if (to != from && !gpus[from].fault.code && !gpus[to].fault.code)
                test_pair((struct copy){&gpus[from], &gpus[to], memory[to], memory[from], size});
}
