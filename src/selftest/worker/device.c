/* What a GPU is, who else uses it, and what a context on it costs. */
#include <errno.h>
#include <math.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/record.h"
#include "selftest/worker/sensors.h"

constexpr int MODE_PROHIBITED = 2;
/* A process in another container may not be listed, but its memory shows. A desktop takes less. */
constexpr uint64_t SIGN_OF_USE = 256 * MEBIBYTE;
constexpr uint64_t SIGN_BESIDE_DISPLAY = 2048 * MEBIBYTE;

static void record_fact(struct gpu *gpu, int first, int count, const char *key)
{
    int values[3] = {};

    for (int i = 0; i < count; i++)
        values[i] = gpu_attribute(gpu, first + i);
    if (count == 1)
        record_number(key, values[0]);
    else
        record_numbers(key, values, (size_t)count);
}

static void record_peers(const struct trial *trial, struct gpu *gpu)
{
    autofree int *peers = xcalloc(trial->count, sizeof *peers);
    size_t count = 0;

    for (const struct gpu *peer = trial->gpus; peer < trial->gpus + trial->count; peer++) {
        int reaches = 0;

        if (peer != gpu)
            CUDA(gpu, cuDeviceCanAccessPeer, &reaches, gpu->device, peer->device);
        if (reaches)
            peers[count++] = (int)peer->number;
    }
    record_numbers("peers", peers, count);
}

void describe_gpu(const struct trial *trial, struct gpu *gpu)
{
    autofree char *version = xasprintf("%d.%d", cuda.version / 1000, cuda.version % 1000 / 10);
    size_t memory = 0;

    CUDA(gpu, cuDeviceTotalMem, &memory, gpu->device);
    record_begin("gpu");
    record_number("gpu", gpu->number);
    record_text("name", gpu->name);
    record_text("uuid", gpu->uuid);
    record_text("address", gpu->address);
    record_text("cuda", version);
    record_number("totalGlobalMem", (double)memory);
#define FACT(first, count, key, title) record_fact(gpu, first, count, key);
#define FLAG(attribute, key, title) FACT(attribute, 1, key, title)
#include "selftest/facts.def"
    record_peers(trial, gpu);
    record_limits(gpu);
    record_end();
}

/* Null if nobody does. Without NVML, only a context of our own shows the memory in use. */
static char *find_user(struct gpu *gpu)
{
    double others = sensors_process_count(gpu) - (gpu->context != nullptr);
    double used = gpu->context ? 0 : sensors_used_memory(gpu);
    bool is_vague = isnan(used) || gpu_attribute(gpu, ATTRIBUTE_KERNEL_TIMEOUT);

    if (others > 0)
        return xasprintf("%g other process%s on it", others, others > 1 ? "es run" : " runs");
    if (gpu_attribute(gpu, ATTRIBUTE_INTEGRATED))
        return nullptr;
    if (!gpu->context)
        gpu->others_bytes = isnan(used) ? 0 : used;
    if (isnan(used)) {
        gpu_use(gpu);
        used = (double)gpu->context_bytes;
    }
    return used > (double)(is_vague ? SIGN_BESIDE_DISPLAY : SIGN_OF_USE)
               ? xasprintf("%s of its memory is in use", format_size((uint64_t)used).text)
               : nullptr;
}

void give_way(const struct trial *trial, struct gpu *gpu)
{
    autofree char *user = find_user(gpu);

    if (user && trial->settings.share && !gpu->is_shared) {
        record_begin("shared");
        record_number("gpu", gpu->number);
        record_end();
    }
    /* Without NVML, a user that was seen once is never seen to leave. */
    gpu->is_shared = user || (gpu->is_shared && (trial->settings.share || !gpu->sensors));
    if (gpu->is_shared && !trial->settings.share)
        gpu_fail(gpu, EBUSY, "%s; --share tests it all the same", user ? user : "it is in use");
}

void test_device(const struct trial *, struct gpu *gpu)
{
    if (gpu_attribute(gpu, ATTRIBUTE_COMPUTE_MODE) == MODE_PROHIBITED)
        gpu_fail(gpu, EPERM,
                 "its compute mode forbids any work; 'sudo nvidia-smi -c DEFAULT' allows it");
}

void test_context(const struct trial *trial, struct gpu *gpu)
{
    if (figure_begin(gpu, "driver-start", trial->driver_seconds)) {
        record_number("gpus", cuda.device_count);
        record_end();
    }
    record_figure(gpu, "context-time", gpu->context_seconds, nullptr);
    if (gpu->is_shared)
        record_omitted(gpu, "context-memory", "it cannot be told from what others use");
    else
        record_figure(gpu, "context-memory", (double)gpu->context_bytes - gpu->others_bytes,
                      nullptr);

    double start = clock_now();
    try_kernel(gpu);
    record_figure(gpu, "first-kernel", clock_now() - start, "compiled from PTX, or cached");
}
