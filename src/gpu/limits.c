#include "gpu/limits.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "gpu/status.h"
#include "host/version.h"

constexpr int MEMORY_LIMIT_BRANCH = 495; /* CUDA 11.5 */
/* A client of an older server opens that one's files in /dev/shm, by names with its own uid. */
constexpr int PRIVATE_SHM_BRANCH = 580;

static int check_gpu(json_object *gpu, uint64_t memory, struct error *err)
{
    json_object *processes = json_get(gpu, "processes", json_type_array);
    const char *architecture = json_get_string(gpu, "architecture");
    int64_t total = json_get_int(gpu, "memoryTotal", INT64_MAX);

    if (!architecture || version_major(architecture) < 7 || !json_get_string(gpu, "uuid"))
        return fail(err, ENOTSUP, "MPS has limits only for Volta and later");
    if (json_length(json_get(gpu, "instances", json_type_array)) > 0)
        return fail(err, ENOTSUP, "it is divided by MIG, whose instances are limits already");
    if (memory > (uint64_t)total)
        return fail(err, ERANGE, "it has only %lld MiB", (long long)total >> 20);
    for (size_t i = 0; i < json_length(processes); i++) {
        json_object *process = json_object_array_get_idx(processes, i);

        /* The kernel keeps 15 characters of "nvidia-cuda-mps-server". */
        if (equal(json_get_string(process, "command"), "nvidia-cuda-mps") &&
            json_get_int(process, "uid", -1) != geteuid())
            return fail(err, EBUSY,
                        "the MPS server of the user %s holds it, and MPS serves one user at a "
                        "time; choose another with --gpus",
                        json_get_string(process, "user"));
    }
    return 0;
}

static int check_driver(const struct machine *machine, struct gpu_limits limits, struct error *err)
{
    long branch = machine->is_wsl ? 0 : version_major(machine->gpus.driver_version);

    if (machine->is_wsl || !machine->host.may_run)
        return fail(err, ENOTSUP, "there is no MPS %s",
                    machine->is_wsl ? "on WSL2" : "in a sysroot");
    if (limits.memory && branch < MEMORY_LIMIT_BRANCH)
        return fail(err, ENOTSUP, "MPS limits memory only from driver %d on", MEMORY_LIMIT_BRANCH);
    if (!limits.shares_shm && branch < PRIVATE_SHM_BRANCH)
        return fail(err, ENOTSUP,
                    "this driver's MPS needs the host's /dev/shm and your own user id; add --ipc "
                    "host --user %u",
                    geteuid());
    return 0;
}

int mps_plan_make(struct machine *machine, const struct choice *choice, struct gpu_limits limits,
                  struct mps_plan *plan, struct error *err)
{
    AUTO(nvml_session) session = {};

    if (check_driver(machine, limits, err) < 0)
        return -1;

    autofree char *control = driver_program(&machine->driver, "nvidia-cuda-mps-control");
    autofree char *library = driver_library(&machine->driver, "libcuda");
    if (!control || !library)
        return fail(err, ENOENT,
                    "nvidia-cuda-mps-control is missing; install nvidia-cuda-mps (Debian) or "
                    "nvidia-compute-utils (Ubuntu)");

    autojson json_object *status = gpu_status_read(machine, &session, DETAIL_USE, err);
    for (size_t i = 0; i < machine->gpus.count && status; i++) {
        json_object *gpu = json_object_array_get_idx(json_get(status, "gpus", json_type_array), i);

        if (!choice_has_gpu(choice, i))
            continue;
        if (check_gpu(gpu, limits.memory, err) < 0)
            return fail_within(err, "GPU %zu", i);
        strlist_add(&plan->uuids, json_get_string(gpu, "uuid"));
    }
    plan->limits = limits;
    plan->control = host_locate(&machine->host, control);
    plan->library = host_locate(&machine->host, library);
    return status ? 0 : -1;
}

void mps_plan_clear(struct mps_plan *plan)
{
    free(take_pointer(plan->control));
    free(take_pointer(plan->library));
    strlist_clear(&plan->uuids);
}
