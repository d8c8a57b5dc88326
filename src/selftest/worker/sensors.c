#include "selftest/worker/sensors.h"

#include <dlfcn.h>
#include <math.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "selftest/worker/record.h"

/* NVML's numbers. */
constexpr int LIST_TOO_SHORT = 7;
constexpr unsigned SENSOR_DIE = 0;
constexpr unsigned CLOCK_SM = 1;
constexpr unsigned ERRORS_CORRECTED = 0;
constexpr unsigned ERRORS_UNCORRECTED = 1;
constexpr unsigned SINCE_LOAD = 0;
constexpr unsigned MOST_NVLINKS = 36;
constexpr unsigned REMOTE_SWITCH = 2;

static void *nvml;

/* Each function returns 0 for success. */
#define ASK(gpu, name, parameters, ...)                                                            \
    ({                                                                                             \
        int(*function) parameters = /* NOLINT: a list takes no parentheses */                      \
            (gpu)->sensors ? dlsym(nvml, "nvmlDevice" name) : nullptr;                             \
        function ? function((gpu)->sensors, __VA_ARGS__) : -1;                                     \
    })

/* For the many that give one unsigned number. */
#define NUMBER(gpu, name)                                                                          \
    ({                                                                                             \
        unsigned value;                                                                            \
        ASK(gpu, name, (void *, unsigned *), &value) == 0 ? (double)value : NAN;                   \
    })
#define NUMBER_OF(gpu, name, which)                                                                \
    ({                                                                                             \
        unsigned value;                                                                            \
        ASK(gpu, name, (void *, unsigned, unsigned *), which, &value) == 0 ? (double)value : NAN;  \
    })

void sensors_start(const char *library)
{
    void *handle = dlopen(library, RTLD_NOW);
    int (*init)() = handle ? dlsym(handle, "nvmlInit_v2") : nullptr;

    if (init && init() == 0)
        nvml = handle;
}

void sensors_attach(struct gpu *gpu)
{
    int (*find)(const char *, void **) = nvml ? dlsym(nvml, "nvmlDeviceGetHandleByUUID") : nullptr;
    autofree char *whole = xasprintf("GPU-%s", gpu->uuid), *part = xasprintf("MIG-%s", gpu->uuid);

    if (find && find(whole, &gpu->sensors) != 0 && find(part, &gpu->sensors) != 0)
        gpu->sensors = nullptr;
}

struct readings sensors_read(const struct gpu *gpu)
{
    uint64_t reasons;
    int code = ASK(gpu, "GetCurrentClocksThrottleReasons", (void *, uint64_t *), &reasons);

    return (struct readings){
        NUMBER_OF(gpu, "GetTemperature", SENSOR_DIE),
        NUMBER(gpu, "GetPowerUsage") / 1e3,
        NUMBER_OF(gpu, "GetClockInfo", CLOCK_SM),
        code == 0 ? (double)reasons : NAN,
    };
}

static double count_errors(const struct gpu *gpu, unsigned kind)
{
    uint64_t count;
    int code = ASK(gpu, "GetTotalEccErrors", (void *, unsigned, unsigned, uint64_t *), kind,
                   SINCE_LOAD, &count);

    return code == 0 ? (double)count : NAN;
}

struct ecc_counts sensors_ecc(const struct gpu *gpu)
{
    return (struct ecc_counts){count_errors(gpu, ERRORS_CORRECTED),
                               count_errors(gpu, ERRORS_UNCORRECTED)};
}

double sensors_process_count(const struct gpu *gpu)
{
    unsigned count = 0;
    int code =
        ASK(gpu, "GetComputeRunningProcesses_v3", (void *, unsigned *, void *), &count, nullptr);

    if (code < 0) /* before driver 510 */
        code =
            ASK(gpu, "GetComputeRunningProcesses", (void *, unsigned *, void *), &count, nullptr);
    return code == 0 || code == LIST_TOO_SHORT ? (double)count : NAN;
}

/* The second version came with driver 510, whose first version began to count what is reserved. */
double sensors_used_memory(const struct gpu *gpu)
{
    struct {
        unsigned version;
        uint64_t total, reserved, unused, used;
    } second = {sizeof second | 2 << 24};
    struct {
        uint64_t total, unused, used;
    } first;

    if (ASK(gpu, "GetMemoryInfo_v2", (void *, void *), &second) == 0)
        return (double)second.used;
    return ASK(gpu, "GetMemoryInfo", (void *, void *), &first) == 0 ? (double)first.used : NAN;
}

static bool leads_to(const struct gpu *gpu, unsigned link, const char *peer)
{
    struct {
        char short_address[16];
        unsigned domain, bus, device, id, subsystem;
        char address[32]; /* its domain has eight digits */
    } remote = {};

    return NUMBER_OF(gpu, "GetNvLinkRemoteDeviceType", link) == REMOTE_SWITCH ||
           (ASK(gpu, "GetNvLinkRemotePciInfo_v2", (void *, unsigned, void *), link, &remote) == 0 &&
            ends_with(lower_case(remote.address), peer));
}

unsigned sensors_nvlinks(const struct gpu *gpu, const char *peer)
{
    unsigned count = 0;

    for (unsigned link = 0; link < MOST_NVLINKS; link++)
        count += NUMBER_OF(gpu, "GetNvLinkState", link) == 1 && leads_to(gpu, link, peer);
    return count;
}

void record_readings(struct readings readings)
{
    record_number("celsius", readings.celsius);
    record_number("watts", readings.watts);
    record_number("megahertz", readings.megahertz);
    record_number("throttles", readings.throttles);
}

void record_limits(const struct gpu *gpu)
{
    record_number("powerLimit", NUMBER(gpu, "GetEnforcedPowerLimit") / 1e3);
    record_number("defaultPowerLimit", NUMBER(gpu, "GetPowerManagementDefaultLimit") / 1e3);
    record_number("persistenceMode", NUMBER(gpu, "GetPersistenceMode"));
    record_number("maxLinkGeneration", NUMBER(gpu, "GetMaxPcieLinkGeneration"));
    record_number("maxLinkWidth", NUMBER(gpu, "GetMaxPcieLinkWidth"));
}

void record_link(const struct gpu *gpu)
{
    record_number("linkGeneration", NUMBER(gpu, "GetCurrPcieLinkGeneration"));
    record_number("linkWidth", NUMBER(gpu, "GetCurrPcieLinkWidth"));
}
