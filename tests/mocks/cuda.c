/* A libcuda with a small H100 for each GPU of a made-up host that CUDA_VISIBLE_DEVICES names, or
 * else for each /dev/nvidiaN. These variables change it:
 *
 *     MOCK_CUINIT        what cuInit returns, or "hang"
 *     MOCK_NAME          the model
 *     MOCK_ATTRIBUTE_N   the device attribute N
 *     MOCK_LINK          bytes a second to and from the host
 *     MOCK_PEERS         bytes a second between GPUs; 0 for no peer access
 *     MOCK_SERIAL        the engines take turns
 *     MOCK_MEMORY        bytes of memory
 *     MOCK_TAKEN         bytes of its memory that others hold
 *     MOCK_JOURNAL       a file that gets a line for each context, and for the memory in use
 */
#include "cuda.h"

#include <glob.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

constexpr int MOST_GPUS = 16;
constexpr int MOST_STREAMS = 64;
#define MEMORY ((size_t)setting("MOCK_MEMORY", 4 << 20))
constexpr size_t CONTEXT_MEMORY = 1 << 20;
constexpr double COMPILE_SECONDS = 0.2;
constexpr int OUT_OF_MEMORY = 2;
constexpr int NOT_FOUND = 500;

struct device {
    int index; /* on the made-up host */
    size_t used;
};

static struct device devices[MOST_GPUS], *current;
static int device_count, stream_count = 1;
/* When each is next idle. The first stream is the default one. */
static double streams[MOST_STREAMS], engines[ENGINE_COUNT];

static void write_journal(const char *what, size_t number)
{
    FILE *file = getenv("MOCK_JOURNAL") ? fopen(getenv("MOCK_JOURNAL"), "ae") : nullptr;

    if (file) {
        fprintf(file, "%s %zu\n", what, number);
        fclose(file);
    }
}

static double later(double a, double b)
{
    return a > b ? a : b;
}

void mock_spend(void *stream, enum engine engine, double seconds)
{
    double *own = stream ? stream : streams, *unit = &engines[getenv("MOCK_SERIAL") ? 0 : engine];
    double start = later(later(*own, *unit), streams[0]);

    for (int i = 0; i < stream_count && !stream; i++)
        start = later(start, streams[i]);
    *own = *unit = start + seconds * (engine == ENGINE_COMPUTE ? setting("MOCK_SLOWDOWN", 1) : 1);
}

int cuInit()
{
    const char *result = getenv("MOCK_CUINIT"), *list = getenv("CUDA_VISIBLE_DEVICES");
    glob_t nodes = {};

    if (result && strcmp(result, "hang") == 0)
        pause();
    while (list && (list = strstr(list, "GPU-")) && device_count < MOST_GPUS)
        devices[device_count++].index = *(list += strlen("GPU-")) - '0';
    if (device_count == 0 && glob("/dev/nvidia[0-9]*", 0, nullptr, &nodes) == 0)
        for (; (size_t)device_count < nodes.gl_pathc && device_count < MOST_GPUS; device_count++)
            devices[device_count].index = device_count;
    globfree(&nodes);
    return (int)setting("MOCK_CUINIT", 0);
}

int cuDeviceGetAttribute(int *value, int attribute, int)
{
    static const int h100[] = {[13] = 1980000, [16] = 132, [36] = 2619000, [37] = 5120, [40] = 3,
                               [75] = 9,       [2] = 1024, [3] = 1024,     [4] = 64,    [32] = 1};
    char name[32];

    snprintf(name, sizeof name, "MOCK_ATTRIBUTE_%d", attribute);
    *value = (int)setting(name, attribute <= 75 ? h100[attribute] : 0);
    return 0;
}

int cuDeviceGetName(char *name, int size)
{
    return snprintf(name, (size_t)size, "%s", getenv("MOCK_NAME") ? getenv("MOCK_NAME") : "Mock") <
           0;
}

int cuDeviceGetUuid(uint8_t *uuid, int device)
{
    memset(uuid, 0, 16);
    uuid[0] = (uint8_t)(devices[device].index << 4);
    return 0;
}

int cuDeviceGetPCIBusId(char *address, int size, int device)
{
    return snprintf(address, (size_t)size, "0000:%02X:00.0", 0x10 + devices[device].index) < 0;
}

int cuDevicePrimaryCtxRetain(struct device **context, int device)
{
    *context = &devices[device];
    devices[device].used = CONTEXT_MEMORY;
    write_journal("context", (size_t)devices[device].index);
    return 0;
}

int cuMemGetInfo_v2(size_t *unused, size_t *total)
{
    *total = MEMORY + (size_t)setting("MOCK_TAKEN", 0);
    *unused = MEMORY - current->used;
    return 0;
}

int cuMemAlloc_v2(void **memory, size_t size)
{
    if (current->used + size > MEMORY)
        return OUT_OF_MEMORY;
    *memory = calloc(1, size);
    current->used += malloc_usable_size(*memory);
    write_journal("holds", current->used - CONTEXT_MEMORY);
    return 0;
}

int cuMemFree_v2(void *memory)
{
    current->used -= malloc_usable_size(memory);
    free(memory);
    return 0;
}

static int copy(void *to, const void *from, size_t size, void *stream, enum engine engine,
                double speed)
{
    memcpy(to, from, size);
    mock_spend(stream, engine, (double)size / speed);
    return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *stream)
{
    return copy(to, from, size, stream, ENGINE_UP, setting("MOCK_LINK", 55e9));
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream)
{
    return copy(to, from, size, stream, ENGINE_DOWN, setting("MOCK_LINK", 55e9));
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, void *stream)
{
    return copy(to, from, size, stream, ENGINE_COMPUTE, MEMORY_SPEED / 2);
}

int cuMemcpyPeerAsync(void *to, void *, const void *from, void *, size_t size, void *stream)
{
    double speed = setting("MOCK_PEERS", 50e9);

    return copy(to, from, size, stream, ENGINE_DOWN, speed > 0 ? speed : 20e9);
}

/* A module is its text. The GPU idles while that is compiled, and its clock runs on. */
int cuModuleLoadData(const void **module, const void *text)
{
    mock_spend(nullptr, ENGINE_UP, COMPILE_SECONDS);
    *module = text;
    return 0;
}

int cuModuleGetFunction(const struct mock_kernel **kernel, const char *module, const char *name)
{
    char entry[64];

    snprintf(entry, sizeof entry, ".entry %s(", name);
    for (*kernel = mock_kernels; (*kernel)->name; ++*kernel)
        if (strcmp((*kernel)->name, name) == 0 && strstr(module, entry))
            return 0;
    return NOT_FOUND;
}

int cuLaunchKernel(const struct mock_kernel *kernel, unsigned, unsigned, unsigned, unsigned,
                   unsigned, unsigned, unsigned, void *stream, uint64_t **parameters)
{
    uint64_t arguments[8];

    for (int i = 0; i < kernel->argument_count; i++)
        arguments[i] = *parameters[i];
    mock_spend(stream, ENGINE_COMPUTE, kernel->run(arguments));
    return 0;
}

int cuEventRecord(double *event)
{
    mock_spend(nullptr, ENGINE_COMPUTE, 0);
    *event = streams[0];
    return 0;
}

#define SUCCEEDS(name, parameters, effect)                                                         \
    int name parameters                                                                            \
    {                                                                                              \
        (effect);                                                                                  \
        return 0;                                                                                  \
    }

/* clang-format off */
SUCCEEDS(cuGetErrorString, (int, const char **text), *text = "a made-up error")
SUCCEEDS(cuDriverGetVersion, (int *version), *version = 13000)
SUCCEEDS(cuDeviceGetCount, (int *count), *count = device_count)
SUCCEEDS(cuDeviceGet, (int *device, int ordinal), *device = ordinal)
SUCCEEDS(cuDeviceTotalMem_v2, (size_t *size), *size = MEMORY)
SUCCEEDS(cuDeviceCanAccessPeer, (int *can), *can = setting("MOCK_PEERS", 1) > 0)
SUCCEEDS(cuCtxSetCurrent, (struct device *context), current = context)
SUCCEEDS(cuCtxSynchronize, (), mock_spend(nullptr, ENGINE_COMPUTE, 0))
SUCCEEDS(cuCtxEnablePeerAccess, (), (void)0)
SUCCEEDS(cuCtxDisablePeerAccess, (), (void)0)
SUCCEEDS(cuMemHostAlloc, (void **memory, size_t size), *memory = calloc(1, size))
SUCCEEDS(cuMemFreeHost, (void *memory), free(memory))
SUCCEEDS(cuStreamCreate, (double **stream), *stream = &streams[stream_count++])
SUCCEEDS(cuEventCreate, (double **event), *event = calloc(1, sizeof **event))
SUCCEEDS(cuEventElapsedTime, (float *time, const double *from, const double *to),
         *time = (float)((*to - *from) * 1e3))
/* clang-format on */
