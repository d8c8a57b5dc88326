#include "selftest/judge.h"

#include "doctor/host_rules.h"
#include "selftest/link.h"
#include "selftest/number.h"
#include "selftest/ratings.h"
#include "selftest/throttles.h"

/* A healthy GPU gives more than these shares of its rating. */
constexpr double OF_MEMORY = 0.65;
constexpr double OF_LINK = 0.55;
constexpr double OF_LINK_PAGEABLE = 0.05;
constexpr double OF_LINK_BY_HOST = 0.2;
constexpr double OF_CUBLAS = 0.4;
constexpr double OF_PLAIN_SINGLE = 0.2;
constexpr double OF_PLAIN_HALF = 0.05;
/* A T4, an L4 or a laptop lacks the power for much more than half of its highest clock. */
constexpr double SMALL_WATTS = 80;
constexpr double OF_SHARE_WHEN_SMALL = 0.5;
constexpr double OF_OVERLAP = 0.5;
constexpr double OF_NVLINK_REDUCING = 0.4;
constexpr double OF_LINK_REDUCING = 0.1;
/* Half of a card's lanes, or one generation less, is usual on a desktop. */
constexpr double USUAL_NARROWING = 0.4;

constexpr double SLOW_START_SECONDS = 3; /* for each GPU that is started */
constexpr double SLOW_LAUNCH_SECONDS = 50e-6;
constexpr double LARGE_MESSAGE = 64 << 20;

struct verdict {
    double value, rated;
    const char *basis;  /* of the rating */
    const char *detail; /* about the measurement */
    bool is_low;
    const char *cause; /* why it is low, should it be */
};

static double measured(const struct evidence *of, const char *key)
{
    return number_of(of->record, key);
}

static void rate(struct verdict *verdict, double rated, double least_share, const char *basis)
{
    verdict->rated = rated;
    verdict->basis = isnan(rated) ? nullptr : basis;
    verdict->is_low |= verdict->value < least_share * rated;
}

/* Null if the sensors show nothing. */
static const char *throttling(const struct evidence *of)
{
    uint64_t reasons = (uint64_t)json_get_int(of->record, "throttles", 0);
    double limit = number_of(of->gpu, "powerLimit"),
           usual = number_of(of->gpu, "defaultPowerLimit");

    if (reasons & THROTTLE_HEAT)
        return "it slows down because it is too hot; check its fans, dust and airflow";
    if (reasons & (THROTTLE_POWER_BRAKE | THROTTLE_HARDWARE))
        return "the board slows it down; check the power supply, its cables and the cooling";
    if (reasons & THROTTLE_POWER_CAP && limit < usual)
        return say(of->exam,
                   "its power is limited to %g W, of %g; 'sudo nvidia-smi -pl %g' undoes that",
                   limit, usual, usual);
    if (reasons & THROTTLE_SETTING)
        return "its clocks are set low; 'sudo nvidia-smi -rgc' and '-rac' reset them";
    if (reasons & THROTTLE_POWER_CAP)
        return "it runs at its power limit, as small cards and laptops on battery do";
    return nullptr;
}

static void blame_gpu(const struct evidence *of, struct verdict *verdict, const char *otherwise)
{
    verdict->cause = throttling(of) ? throttling(of) : otherwise;
}

static void judge_start(const struct evidence *of, struct verdict *verdict)
{
    verdict->is_low =
        verdict->value > SLOW_START_SECONDS * (double)json_get_int(of->record, "gpus", 1);
    verdict->cause = number_of(of->gpu, "persistenceMode") == 0
                         ? "the driver starts the GPU anew each time; enable nvidia-persistenced"
                         : "the driver's files were not in the cache yet, or the host is busy";
}

static void judge_launch(const struct evidence *, struct verdict *verdict)
{
    verdict->is_low = verdict->value > SLOW_LAUNCH_SECONDS;
    verdict->cause =
        "5 to 20 us is usual; the CPU is busy, or WSL or a sandbox passes each call on";
}

static void judge_memory(const struct evidence *of, struct verdict *verdict)
{
    rate(verdict, rated_memory(of->gpu), OF_MEMORY,
         say(of->exam, "%g bits at %g MHz", number_of(of->gpu, "memoryBusWidth"),
             number_of(of->gpu, "memoryClockRate") / 1e3));
    blame_gpu(of, verdict, "its memory runs below its clock; see 'nvidia-smi -q -d CLOCK,ECC'");
}

static void judge_tested(const struct evidence *of, struct verdict *verdict)
{
    rate(verdict, number_of(of->gpu, "totalGlobalMem"), 0, "its whole memory");
}

static struct link link_of(const struct evidence *of, double copy)
{
    if (copy > of->history->fastest_copy)
        of->history->fastest_copy = copy;
    return narrowest_link(of->exam, of->gpu, of->record, of->history->fastest_copy);
}

static void judge_pinned(const struct evidence *of, struct verdict *verdict)
{
    struct link link = link_of(of, verdict->value), widest = widest_link(of->exam, of->gpu);

    rate(verdict, link.speed, OF_LINK, link.name);
    verdict->cause = "the memory is on the other socket (try numactl), a virtual machine's IOMMU "
                     "is in the way, or other devices share the link";
    if (link.is_external) {
        verdict->cause = "a display or a dock shares the port, or the cable is a slow one";
    } else if (link.speed < USUAL_NARROWING * widest.speed) {
        verdict->is_low = true;
        verdict->cause = say(of->exam, "the card can do %s; check its slot, its riser and the BIOS",
                             widest.name);
    }
}

static void judge_pageable(const struct evidence *of, struct verdict *verdict)
{
    struct link link = link_of(of, verdict->value);

    rate(verdict, link.speed, OF_LINK_PAGEABLE, link.name);
    verdict->cause = "the CPU copies each byte once more, and it or its memory is slow or busy";
}

/* Between two GPUs. */
static void rate_path(const struct evidence *of, struct verdict *verdict, double of_nvlink,
                      double of_link)
{
    double nvlinks = measured(of, "nvlinks");

    if (nvlinks > 0) {
        rate(verdict, nvlinks * rated_nvlink(of->gpu), of_nvlink,
             say(of->exam, "%g NVLinks", nvlinks));
        verdict->cause = "an NVLink has errors, or is not used; see 'nvidia-smi nvlink -e'";
        return;
    }

    struct link link = narrowest_link(of->exam, of->gpu, of->record, verdict->value);
    rate(verdict, link.speed, of_link, link.name);
    verdict->cause = "the path crosses sockets, or ACS sends it through the CPU; see "
                     "'nvidia-smi topo -m'";
}

static void judge_peer(const struct evidence *of, struct verdict *verdict)
{
    bool is_direct = measured(of, "direct") > 0;

    rate_path(of, verdict, OF_LINK, is_direct ? OF_LINK / 2 : OF_LINK_BY_HOST);
    verdict->detail = is_direct ? "direct" : "through the host";
}

/* With one copy engine, the two copies take turns. */
static void judge_overlap(const struct evidence *of, struct verdict *verdict)
{
    double up = measured(of, "upload"), down = measured(of, "download");
    double kernels = measured(of, "kernels"), engines = number_of(of->gpu, "asyncEngineCount");
    double copies = engines < 2 ? up + down : up > down ? up : down;

    rate(verdict, (up + down + kernels) / (copies > kernels ? copies : kernels), OF_OVERLAP,
         say(of->exam, "%g copy engine%s", engines, engines == 1 ? "" : "s"));
    verdict->cause = "they take turns, as with CUDA_LAUNCH_BLOCKING=1, a profiler or WSL";
}

static const char *describe_product(const struct evidence *of, const char *without_library)
{
    const char *library = json_get_string(of->record, "library");

    return say(of->exam, "%s, n = %g", library ? library : without_library, measured(of, "n"));
}

static void judge_product(const struct evidence *of, struct verdict *verdict, double rated,
                          double of_plain)
{
    double share = json_get_string(of->record, "library") ? OF_CUBLAS : of_plain;

    if (number_of(of->gpu, "defaultPowerLimit") <= SMALL_WATTS)
        share *= OF_SHARE_WHEN_SMALL;
    rate(verdict, rated, share, say(of->exam, "at %g MHz", number_of(of->gpu, "clockRate") / 1e3));
    verdict->detail = describe_product(of, "gpubox's plain kernel");
    blame_gpu(of, verdict, "its clock is low; watch 'nvidia-smi -q -d PERFORMANCE' during --burn");
}

static void judge_single(const struct evidence *of, struct verdict *verdict)
{
    judge_product(of, verdict, rated_single(of->gpu), OF_PLAIN_SINGLE);
    of->history->single_speed = verdict->value;
}

static void judge_half(const struct evidence *of, struct verdict *verdict)
{
    judge_product(of, verdict, rated_half(of->gpu), OF_PLAIN_HALF);
}

static void judge_cpu(const struct evidence *of, struct verdict *verdict)
{
    double n = measured(of, "n");

    verdict->detail = say(of->exam, "%s in %.3g ms; the GPU is %.0f times as fast",
                          describe_product(of, "a plain loop"), 2e3 * n * n * n / verdict->value,
                          of->history->single_speed / verdict->value);
}

static void judge_lone_reduction(const struct evidence *of, struct verdict *verdict)
{
    if (measured(of, "bytes") >= LARGE_MESSAGE)
        judge_memory(of, verdict);
}

/* An RDMA adapter that has a port up, or null. */
static const char *find_adapter(struct exam *exam)
{
    FOR_EACH (name, rdma_adapters(exam))
        FOR_EACH (port, names_in(exam, INFINIBAND "/%s/ports", name))
            if (equal(text_of(exam, INFINIBAND "/%s/ports/%s/state", name, port), "4: ACTIVE"))
                return name;
    return nullptr;
}

/* What a network should give is not known here. */
static void judge_reduction(const struct evidence *of, struct verdict *verdict)
{
    const char *adapter = find_adapter(of->exam);

    verdict->detail = say(of->exam, "%g ranks, %s", measured(of, "ranks"),
                          format_size((uint64_t)json_get_int(of->record, "bytes", 0)).text);
    if (strlist_contains(&of->transport->ways, "NET/Socket") && adapter) {
        verdict->is_low = true;
        verdict->cause = say(of->exam,
                             "NCCL uses sockets, though this host has the RDMA adapter %s; check "
                             "NCCL_IB_DISABLE, and that libibverbs is installed",
                             adapter);
    } else if (!of->transport->has_network && measured(of, "bytes") >= LARGE_MESSAGE) {
        rate_path(of, verdict, OF_NVLINK_REDUCING, OF_LINK_REDUCING);
        if (strlist_contains(&of->transport->ways, "SHM"))
            verdict->cause = "NCCL goes through the host's memory; check NCCL_P2P_DISABLE and "
                             "'nvidia-smi topo -p2p r'";
    }
}

static void judge_throttled(const struct evidence *of, struct verdict *verdict)
{
    verdict->is_low = verdict->value > 0;
    verdict->cause = throttling(of);
}

static void judge_corrected(const struct evidence *, struct verdict *verdict)
{
    verdict->is_low = verdict->value > 0;
    verdict->cause = "its memory is wearing out; see 'nvidia-smi -q -d ECC,ROW_REMAPPER'";
}

static const struct kind {
    const char *name, *title, *unit;
    void (*judge)(const struct evidence *, struct verdict *);
} kinds[] = {
    {"driver-start", "Starting the driver", "s", judge_start},
    {"context-time", "Creating a context", "s", judge_start},
    {"context-memory", "Its memory", "B"},
    {"first-kernel", "A first kernel", "s"},
    {"pinned-to-host", "To the host, pinned", "B/s", judge_pinned},
    {"pinned-to-device", "To the GPU, pinned", "B/s", judge_pinned},
    {"pageable-to-host", "To the host, pageable", "B/s", judge_pageable},
    {"pageable-to-device", "To the GPU, pageable", "B/s", judge_pageable},
    {"device-copy", "Within, by the driver", "B/s", judge_memory},
    {"kernel-copy", "Within, by a kernel", "B/s", judge_memory},
    {"peer-copy", "To GPU", "B/s", judge_peer},
    {"overlap", "Copies beside a kernel", "x", judge_overlap},
    {"launch-latency", "A launch and a wait", "s", judge_launch},
    {"launch-interval", "A launch in a queue", "s", judge_launch},
    {"fp32", "fp32", "FLOP/s", judge_single},
    {"fp16", "fp16, tensor cores", "FLOP/s", judge_half},
    {"cpu-fp32", "fp32 on the CPU", "FLOP/s", judge_cpu},
    {"memory-tested", "Tested", "B", judge_tested},
    {"memory-speed", "Written and read", "B/s", judge_memory},
    {"allreduce-latency", "Smallest size", "s"},
    {"allreduce-copy", "One rank, as a copy", "B/s", judge_lone_reduction},
    {"allreduce-bus", "Bus bandwidth", "B/s", judge_reduction},
    {"hottest", "Highest temperature", "C"},
    {"throttled", "Time throttled", "share", judge_throttled},
    {"corrected", "Errors that ECC corrected", "", judge_corrected},
};

json_object *judge_figure(const struct evidence *of)
{
    const struct kind *kind = kinds;
    struct verdict verdict = {measured(of, "value"), NAN,
                              .detail = json_get_string(of->record, "detail")};

    while (!equal(kind->name, json_get_string(of->record, "name")))
        if (++kind == kinds + LENGTH(kinds))
            return nullptr;
    if (kind->judge && !isnan(verdict.value))
        kind->judge(of, &verdict);
    if (json_get_flag(of->gpu, "shared"))
        verdict.cause = "somebody else is using it";

    json_object *figure = json_object_new_object();
    double peer = measured(of, "peer");
    json_set_string(figure, "name", kind->name);
    json_set_string(figure, "title",
                    isnan(peer) ? kind->title : say(of->exam, "%s %g", kind->title, peer));
    set_number(figure, "gpu", measured(of, "gpu"));
    if (!isnan(peer))
        set_number(figure, "peer", peer);
    set_number(figure, "value", verdict.value);
    json_set_string(figure, "unit", kind->unit);
    set_number(figure, "rated", verdict.rated);
    json_set_string(figure, "basis", verdict.basis);
    json_set_string(figure, "detail",
                    isnan(verdict.value) ? json_get_string(of->record, "reason") : verdict.detail);
    json_set_flag(figure, "low", verdict.is_low);
    json_set_string(figure, "cause", verdict.is_low ? verdict.cause : nullptr);
    return figure;
}
