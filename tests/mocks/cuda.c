/* A libcuda with one device for each /dev/nvidiaN. Its "kernel" is the one that hello expects. */
#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuInit()
{
    const char *result = getenv("MOCK_CUINIT");

    if (result && strcmp(result, "hang") == 0)
        pause();
    return result ? (int)strtol(result, nullptr, 10) : 0;
}

int cuDeviceGetCount(int *count)
{
    glob_t nodes = {};

    glob("/dev/nvidia[0-9]*", 0, nullptr, &nodes);
    *count = (int)nodes.gl_pathc;
    globfree(&nodes);
    return 0;
}

int cuDeviceGetName(char *name, int size)
{
    return snprintf(name, (size_t)size, "Mock") < 0;
}

int cuMemcpyDtoH_v2(uint32_t *out, uint64_t, size_t size)
{
    for (uint32_t i = 0; i < size / sizeof *out; i++)
        out[i] = getenv("MOCK_WRONG_RESULT") ? i : i * i;
    return 0;
}

#define SUCCEEDS(name)                                                                             \
    int name(void)                                                                                 \
    {                                                                                              \
        return 0;                                                                                  \
    }

SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuModuleGetFunction)
SUCCEEDS(cuMemAlloc_v2)
SUCCEEDS(cuLaunchKernel)
