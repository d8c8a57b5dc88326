#include "selftest/worker/gpu.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "selftest/kernels/random.h"

constexpr uint64_t MOST_SPARE = 512 * MEBIBYTE; /* for libraries, and the driver's own needs */
constexpr uint64_t LEAST_PORTION = MEBIBYTE / 4;
constexpr int MOST_PARAMETERS = 6;
constexpr int ITEMS_PER_THREAD = 16;

constexpr double BATCH_SECONDS = 0.01;
constexpr double ENOUGH_SECONDS = 0.1;
constexpr int MOST_BATCHES = 5;
constexpr int MOST_IN_BATCH = 8;

static const unsigned char data_code[] = {
#embed "../kernels/data.ptx" suffix(, 0)
};
static const unsigned char single_code[] = {
#embed "../kernels/single.ptx" suffix(, 0)
};
static const unsigned char half_code[] = {
#embed "../kernels/half.ptx" suffix(, 0)
};

/* The driver compiles a module when one of its kernels is first needed. */
static const unsigned char *const modules[MODULE_COUNT] = {data_code, single_code, half_code};

static const struct {
    const char *name;
    int module;
} kernels[KERNEL_COUNT] = {
    [KERNEL_NOTHING] = {"nothing"},
    [KERNEL_FILL] = {"fill"},
    [KERNEL_CHECK] = {"check"},
    [KERNEL_COPY] = {"copy"},
    [KERNEL_CHECKSUM] = {"checksum"},
    [KERNEL_FILL_NUMBERS] = {"fill_numbers"},
    [KERNEL_CHECK_SUMS] = {"check_sums"},
    [KERNEL_WEIGH] = {"weigh"},
    [KERNEL_MULTIPLY_SINGLE] = {"multiply_single", 1},
    [KERNEL_MULTIPLY_HALF] = {"multiply_half", 2},
};

int gpu_attribute(struct gpu *gpu, int attribute)
{
    int value = 0;

    CUDA(gpu, cuDeviceGetAttribute, &value, attribute, gpu->device);
    return value;
}

static void read_uuid(struct gpu *gpu)
{
    uint8_t bytes[16] = {};
    char hex[2 * sizeof bytes + 1];

    if (!cuda.cuDeviceGetUuid_v2 || cuda.cuDeviceGetUuid_v2(bytes, gpu->device) != 0)
        CUDA(gpu, cuDeviceGetUuid, bytes, gpu->device);
    format_hex(hex, bytes, sizeof bytes);
    snprintf(gpu->uuid, sizeof gpu->uuid, "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12,
             hex + 16, hex + 20);
}

void gpu_open(struct gpu *gpu, int ordinal)
{
    *gpu = (struct gpu){.number = (unsigned)ordinal};
    CUDA(gpu, cuDeviceGet, &gpu->device, ordinal);
    CUDA(gpu, cuDeviceGetName, gpu->name, sizeof gpu->name, gpu->device);
    CUDA(gpu, cuDeviceGetPCIBusId, gpu->address, sizeof gpu->address, gpu->device);
    lower_case(gpu->address);
    read_uuid(gpu);
    gpu->sm = 10 * gpu_attribute(gpu, ATTRIBUTE_MAJOR) + gpu_attribute(gpu, ATTRIBUTE_MINOR);
    gpu->processors = gpu_attribute(gpu, ATTRIBUTE_PROCESSORS);
}

static void create_context(struct gpu *gpu)
{
    size_t unused = 0, total = 0;
    double start = clock_now();

    if (gpu->sm < FIRST_SM)
        gpu_fail(gpu, ENOTSUP, "the kernels need Maxwell (compute capability 5.0) or later");
    CUDA(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->device);
    CUDA(gpu, cuCtxSetCurrent, gpu->context);
    gpu->context_seconds = clock_now() - start;
    CUDA(gpu, cuMemGetInfo, &unused, &total);
    gpu->context_bytes = total - unused;

    for (size_t i = 0; i < LENGTH(gpu->events); i++)
        CUDA(gpu, cuEventCreate, &gpu->events[i], 0);
    for (size_t i = 0; i < STREAM_COUNT; i++)
        CUDA(gpu, cuStreamCreate, &gpu->streams[i], 0);
    CUDA(gpu, cuMemAlloc, &gpu->tally, sizeof(struct tally));
}

void gpu_use(struct gpu *gpu)
{
    if (gpu->tally)
        CUDA(gpu, cuCtxSetCurrent, gpu->context);
    else
        create_context(gpu);
}

static uint64_t spare_memory(struct gpu *gpu)
{
    size_t unused = 0, total = 0;

    CUDA(gpu, cuMemGetInfo, &unused, &total);
    if (gpu->is_shared || gpu_attribute(gpu, ATTRIBUTE_INTEGRATED))
        return unused / 4;
    if (gpu_attribute(gpu, ATTRIBUTE_KERNEL_TIMEOUT)) /* it drives a display */
        return unused / 4 * 3;
    return unused - (unused / 8 < MOST_SPARE ? unused / 8 : MOST_SPARE);
}

uint64_t gpu_room(struct gpu *gpu)
{
    uint64_t spare = spare_memory(gpu);

    return gpu->most_room && gpu->most_room < spare ? gpu->most_room : spare;
}

uint64_t gpu_portion(struct gpu *gpu, uint64_t most, unsigned count)
{
    uint64_t room = gpu_room(gpu), size = most;

    while (size > LEAST_PORTION && size * count > room)
        size /= 2;
    if (size * count > room)
        gpu_fail(gpu, ENOMEM, "only %s of its memory can be spared", format_size(room).text);
    return size;
}

uint64_t gpu_allocate(struct gpu *gpu, uint64_t size)
{
    struct allocation *new = array_append(gpu->allocations, gpu->allocation_count);

    CUDA(gpu, cuMemAlloc, &new->device, size);
    return new->device;
}

void *gpu_allocate_pinned(struct gpu *gpu, uint64_t size)
{
    struct allocation *new = array_append(gpu->allocations, gpu->allocation_count);

    CUDA(gpu, cuMemHostAlloc, &new->pinned, size, 0);
    return new->pinned;
}

void gpu_release(struct gpu *gpu)
{
    if (gpu->context)
        cuda.cuCtxSetCurrent(gpu->context);
    for (size_t i = 0; i < gpu->allocation_count; i++) {
        if (gpu->allocations[i].device)
            cuda.cuMemFree(gpu->allocations[i].device);
        if (gpu->allocations[i].pinned)
            cuda.cuMemFreeHost(gpu->allocations[i].pinned);
    }
    gpu->allocation_count = 0;
}

void gpu_read(struct gpu *gpu, void *to, uint64_t from, uint64_t size)
{
    CUDA(gpu, cuMemcpyDtoHAsync, to, from, size, nullptr);
    CUDA(gpu, cuCtxSynchronize);
}

uint64_t blocks_for(uint64_t count)
{
    return count / BLOCK_THREADS / ITEMS_PER_THREAD + 1;
}

void gpu_launch_with(struct gpu *gpu, void *stream, enum kernel kernel, uint64_t blocks,
                     uint64_t *values, size_t count)
{
    void **module = &gpu->modules[kernels[kernel].module], *parameters[MOST_PARAMETERS] = {};

    if (!*module)
        CUDA(gpu, cuModuleLoadData, module, modules[kernels[kernel].module]);
    if (!gpu->kernels[kernel])
        CUDA(gpu, cuModuleGetFunction, &gpu->kernels[kernel], *module, kernels[kernel].name);
    for (size_t i = 0; i < count && i < MOST_PARAMETERS; i++)
        parameters[i] = &values[i];
    CUDA(gpu, cuLaunchKernel, gpu->kernels[kernel], (unsigned)blocks, 1, 1, BLOCK_THREADS, 1, 1, 0,
         stream, parameters, nullptr);
}

void gpu_start_timer(struct gpu *gpu)
{
    CUDA(gpu, cuEventRecord, gpu->events[0], nullptr);
}

void gpu_stop_timer(struct gpu *gpu)
{
    CUDA(gpu, cuEventRecord, gpu->events[1], nullptr);
}

double gpu_read_timer(struct gpu *gpu)
{
    float milliseconds = 0;

    CUDA(gpu, cuCtxSynchronize);
    CUDA(gpu, cuEventElapsedTime, &milliseconds, gpu->events[0], gpu->events[1]);
    return milliseconds / 1e3;
}

double gpu_time(struct gpu *gpu, void (*step)(void *), void *context)
{
    double best = INFINITY, spent = 0;
    int count = 1;

    step(context);
    for (int batch = 0; batch < MOST_BATCHES && spent < ENOUGH_SECONDS; batch++) {
        gpu_start_timer(gpu);
        for (int i = 0; i < count; i++)
            step(context);
        gpu_stop_timer(gpu);

        double seconds = gpu_read_timer(gpu), each = seconds / count;
        spent += seconds;
        best = each < best ? each : best;
        while (count < MOST_IN_BATCH && count * each < BATCH_SECONDS)
            count++;
    }
    return best;
}
