/* An NVML for the made-up hosts. MOCK_BRAND sets the brand, and MOCK_LOG names a file that it makes
 * when it starts. The GPU at bus 0x10 has two MIG instances, with the GPU instances 5 and 3. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

constexpr int FIRST_BUS = 0x10;
constexpr int FIRST_INSTANCE = 0x1000;
constexpr int NOT_FOUND = 6;

int nvmlInit_v2()
{
    const char *log = getenv("MOCK_LOG");

    return log ? close(creat(log, 0644)) : 0;
}

int nvmlSystemGetCudaDriverVersion(int *version)
{
    *version = 14020;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, uintptr_t *device)
{
    *device = strtoul(address + sizeof "0000", nullptr, 16);
    return 0;
}

int nvmlDeviceGetBrand(uintptr_t device, int *brand)
{
    const char *chosen = getenv("MOCK_BRAND");

    *brand = chosen ? (int)strtol(chosen, nullptr, 10) : 2;
    return !device;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t device, int *major, int *minor)
{
    *major = device == FIRST_BUS ? 9 : 6;
    *minor = 0;
    return 0;
}

int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned size)
{
    return snprintf(uuid, size, "%s-%xabcdef0-1111-2222-3333-444444444444",
                    device >= FIRST_INSTANCE ? "MIG" : "GPU", (unsigned)device % 16) < 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t device, unsigned index, uintptr_t *instance)
{
    *instance = FIRST_INSTANCE + index;
    return device == FIRST_BUS && index < 2 ? 0 : NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(uintptr_t instance, unsigned *id)
{
    *id = instance == FIRST_INSTANCE ? 5 : 3;
    return 0;
}

int nvmlDeviceGetComputeInstanceId(uintptr_t instance, unsigned *id)
{
    *id = 0;
    return !instance;
}
