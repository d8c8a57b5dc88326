#include "gpu/free.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "gpu/claim.h"
#include "gpu/status.h"
#include "gpu/topology.h"

constexpr int FAR = 64; /* more than any count of NVLinks */

/* A desktop does not count. Inside a container, NVML hides the processes of others, but not the
 * memory that they hold. */
static bool is_at_work(const struct machine *machine, json_object *status, struct chosen_gpu chosen)
{
    json_object *gpu = json_object_array_get_idx(status, chosen.gpu);
    json_object *processes = json_get(gpu, "processes", json_type_array);
    json_object *part = chosen.instance == WHOLE_GPU
                            ? gpu
                            : json_object_array_get_idx(json_get(gpu, "instances", json_type_array),
                                                        (size_t)chosen.instance);
    int64_t instance = json_get_int(part, "gpuInstance", -1);
    int64_t unexplained = json_get_int(part, "memoryUsed", -1);

    if (machine->host.may_run && !processes && unexplained < 0)
        return true; /* it does not answer, as when it has fallen off the bus */
    for (size_t i = 0; i < json_length(processes); i++) {
        json_object *process = json_object_array_get_idx(processes, i);

        if (instance >= 0 && json_get_int(process, "gpuInstance", instance) != instance)
            continue;
        if (!equal(json_get_string(process, "kind"), "graphics"))
            return true;
        unexplained -= json_get_int(process, "memory", 0);
    }
    return unexplained > 1 << 30 && unexplained > json_get_int(part, "memoryTotal", 0) / 50;
}

/* A GPU with MIG stands for its instances. A program can use only one of those. */
static void list_free(const struct machine *machine, json_object *status, int claims,
                      const struct choice *allowed, size_t count, struct choice *free)
{
    for (size_t i = 0; i < allowed->count; i++) {
        struct chosen_gpu gpu = allowed->items[i];
        int parts = (int)machine->gpus.items[gpu.gpu].instance_count, last = gpu.instance;

        if (parts > 0 && gpu.instance == WHOLE_GPU)
            gpu.instance = 0, last = parts - 1;
        for (; gpu.instance <= last && (parts == 0 || count == 1); gpu.instance++)
            if (!claim_holder(claims, machine, gpu) && !claim_is_chosen(claims, machine, gpu) &&
                !is_at_work(machine, status, gpu))
                *array_append(free->items, free->count) = gpu;
    }
}

/* Grows a group from `seed`, always by the GPU that is nearest to all of it. Returns its spread. */
static long grow_group(const long *distances, size_t total, size_t seed, size_t count, bool *group)
{
    long spread = 0;

    group[seed] = true;
    while (--count > 0) {
        long least = LONG_MAX;
        size_t nearest = 0;

        for (size_t i = 0; i < total; i++) {
            long sum = 0;

            for (size_t member = 0; member < total; member++)
                sum += group[member] ? distances[i * total + member] : 0;
            if (!group[i] && sum < least)
                least = sum, nearest = i;
        }
        group[nearest] = true;
        spread += least;
    }
    return spread;
}

static void keep_closest(const struct machine *machine, json_object *status, size_t count,
                         struct choice *free)
{
    size_t total = free->count;
    autofree long *distances = xcalloc(total * total, sizeof *distances);
    autofree bool *best = xcalloc(total, sizeof *best);
    long least = LONG_MAX;

    for (size_t i = 0; i < total * total && count > 1; i++) {
        struct connection way = connection_between(machine, status, free->items[i / total].gpu,
                                                   free->items[i % total].gpu);
        distances[i] = (long)(way.route + 1) * FAR - way.nvlinks;
    }
    for (size_t seed = 0; seed < total; seed++) {
        autofree bool *group = xcalloc(total, sizeof *group);
        long spread = grow_group(distances, total, seed, count, group);

        if (spread < least)
            least = spread, memcpy(best, group, total * sizeof *best);
    }
    free->count = 0;
    for (size_t i = 0; i < total; i++)
        if (best[i])
            free->items[free->count++] = free->items[i];
}

int claim_free_gpus(struct machine *machine, size_t count, struct choice *choice, struct error *err)
{
    autoclose int claims = claims_open(machine);
    AUTO(nvml_session) session = {};
    AUTO(choice) free = {};

    if (claims < 0)
        return fail(err, ENOTSUP, "GPUs cannot be claimed without /dev/nvidiactl, as on WSL2");

    autojson json_object *report =
        gpu_status_read(machine, &session, count > 1 ? DETAIL_LINKS : DETAIL_USE, err);
    json_object *status = json_get(report, "gpus", json_type_array);
    if (!report)
        return fail_within(err, "cannot tell which are free");
    claims_begin_turn(claims);
    list_free(machine, status, claims, choice, count, &free);
    if (free.count < count)
        return fail(err, EBUSY, "%zu of %zu are free; 'gpubox gpus' shows who has the others",
                    free.count, choice->count);
    keep_closest(machine, status, count, &free);
    for (size_t i = 0; i < free.count; i++)
        if (!claim_take(claims, machine, free.items[i]))
            return fail(err, EBUSY, "somebody else was quicker");
    claims_end_turn(claims);
    choice_replace(choice, &free);
    return take_fd(&claims);
}
