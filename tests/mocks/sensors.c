/* An NVML with what selftest asks. Each MOCK_ variable sets one reading, and a later one after '>'
 * takes its place once the reading has been asked for a few times. */
#include <stdio.h>
#include <string.h>

#include "cuda.h"

constexpr int NOT_SUPPORTED = 3;
constexpr int LIST_TOO_SHORT = 7;
constexpr int EARLY_CALLS = 3;
constexpr int ADDRESS_OFFSET = 36; /* of busId in nvmlPciInfo_t */

static double reading(const char *name, double otherwise, int *calls)
{
    const char *later = getenv(name) ? strchr(getenv(name), '>') : nullptr;

    return later && ++*calls > EARLY_CALLS ? strtod(later + 1, nullptr) : setting(name, otherwise);
}

int nvmlInit_v2()
{
    return (int)setting("MOCK_NVML", 0);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *device)
{
    *device = 1 + uuid[strlen("GPU-")] - '0';
    return 0;
}

/* MOCK_BUSY is the GPU on which another process runs. selftest's own is not listed. */
int nvmlDeviceGetComputeRunningProcesses(intptr_t device, unsigned *count)
{
    static int calls;

    *count = reading("MOCK_BUSY", -1, &calls) == (double)(device - 1) ? 2 : 0;
    return *count ? LIST_TOO_SHORT : 0;
}

int nvmlDeviceGetMemoryInfo(intptr_t, uint64_t memory[3])
{
    memory[2] = (uint64_t)setting("MOCK_TAKEN", 0);
    return 0;
}

int nvmlDeviceGetTotalEccErrors(intptr_t, int is_uncorrected, int, uint64_t *count)
{
    static int calls;

    *count = (uint64_t)reading(is_uncorrected ? "MOCK_UNCORRECTED" : "MOCK_CORRECTED", 0, &calls);
    return 0;
}

int nvmlDeviceGetNvLinkState(intptr_t, unsigned link, unsigned *is_active)
{
    *is_active = 1;
    return link < setting("MOCK_NVLINKS", 0) ? 0 : NOT_SUPPORTED;
}

/* Unless it leads to a switch, a link is part of a bridge between the first two GPUs. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(intptr_t device, unsigned, char *info)
{
    return sprintf(info + ADDRESS_OFFSET, "00000000:%s:00.0", device == 1 ? "11" : "10") < 0;
}

#define READING(name, variable, otherwise, type, ...)                                              \
    int nvmlDeviceGet##name(intptr_t, __VA_ARGS__ __VA_OPT__(, ) typeof(type) *value)              \
    {                                                                                              \
        *value = (type)setting(variable, otherwise);                                               \
        return 0;                                                                                  \
    }

READING(CurrentClocksThrottleReasons, "MOCK_THROTTLES", 0, uint64_t)
READING(Temperature, "MOCK_CELSIUS", 60, unsigned, int)
READING(EnforcedPowerLimit, "MOCK_MILLIWATTS", 700e3, unsigned)
READING(PowerManagementDefaultLimit, "MOCK_DEFAULT_MILLIWATTS", 700e3, unsigned)
READING(MaxPcieLinkGeneration, "MOCK_MAX_GENERATION", 5, unsigned)
READING(MaxPcieLinkWidth, "MOCK_MAX_LANES", 16, unsigned)
READING(CurrPcieLinkGeneration, "MOCK_GENERATION", 5, unsigned)
READING(CurrPcieLinkWidth, "MOCK_LANES", 16, unsigned)
READING(NvLinkRemoteDeviceType, "MOCK_REMOTE_TYPE", 2, unsigned, int)
