#include "gpu/plan.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "gpu/compat.h"
#include "gpu/devices.h"
#include "gpu/files.h"
#include "gpu/libraries.h"
#include "gpu/require.h"
#include "host/loader_cache.h"

static bool wants_cuda(const struct strlist *env)
{
    const char *devices = env_get(env, "NVIDIA_VISIBLE_DEVICES");

    if (devices)
        return *devices && !is_one_of(devices, "void none");
    return env_get(env, "CUDA_VERSION") || env_get(env, "NVIDIA_REQUIRE_CUDA") ||
           env_get(env, "NVIDIA_DRIVER_CAPABILITIES");
}

static void put_programs_on_path(const struct strlist *env, struct gpu_plan *plan)
{
    const char *path = env_get(env, "PATH");
    AUTO(strlist) folders = {};

    strlist_split(&folders, path ? path : "", ":");
    if (folders.count > 0 && !strlist_contains(&folders, "/usr/bin"))
        strlist_adopt(&plan->env, xasprintf("PATH=%s:/usr/bin", path));
}

int gpu_plan_fill(struct machine *machine, const struct choice *choice, unsigned capabilities,
                  const struct gpu_request *request, struct gpu_plan *plan, struct error *err)
{
    if (add_devices(machine, choice, capabilities, request->env, &plan->edits, err) < 0)
        return -1;
    add_driver_files(machine, capabilities, library_folder(request->image), &plan->edits,
                     &plan->libraries);
    if (!machine->is_wsl)
        hide_other_gpus(machine, choice, capabilities, &plan->edits);
    if (capabilities & CAPABILITY_COMPUTE && !machine->is_wsl && !request->skips_compat)
        add_compat_libraries(machine, choice, request->image, &plan->libraries);
    register_libraries(request->image, &plan->libraries, &plan->edits);
    plan->gpu_count = choice->count;
    return 0;
}

int gpu_plan_shared(const struct machine *machine, struct gpu_plan *plan, struct error *err)
{
    add_driver_files(machine, EVERY_CAPABILITY, "/usr/lib/" TRIPLET, &plan->edits,
                     &plan->libraries);
    if (machine->is_wsl)
        return 0;
    return add_devices(machine, &(struct choice){}, EVERY_CAPABILITY, &(struct strlist){},
                       &plan->edits, err);
}

static int go_without(const struct gpu_request *request, bool is_broken, bool host_is_at_fault,
                      struct gpu_plan *plan, const struct error *cause)
{
    gpu_plan_clear(plan);
    plan->host_is_at_fault = host_is_at_fault;
    if (request->gpus || is_broken || wants_cuda(request->env))
        plan->lack = xstrdup(cause->text);
    return 0;
}

int gpu_plan_make(const struct gpu_request *request, struct gpu_plan *plan, struct error *err)
{
    AUTO(gpu_wish) wish = {};
    AUTO(machine) machine = {};
    AUTO(choice) choice = {};

    if (gpu_wish_parse(request->gpus, request->env, &wish, err) < 0 ||
        machine_open(&machine, request->sysroot, nullptr, err) < 0)
        return -1;
    if (wish.kind == WISH_NONE)
        return 0;
    /* That number is HTCondor's word for none. */
    if (request->assigned && (!*request->assigned || equal(request->assigned, "10000"))) {
        error_set(err, ENODEV, "%s gave this job none; ask it for one", request->scheduler);
        return go_without(request, false, false, plan, err);
    }
    wish.assigned = request->assigned;
    if (machine_read(&machine, err) < 0)
        return go_without(request, err->code != ENODEV && err->code != EACCES, true, plan, err);
    if (choose_gpus(&machine, &wish, request->env, &choice, err) < 0)
        return request->gpus ? fail_within(err, "--gpus %s", request->gpus) : -1;
    if (choice.count == 0) {
        error_set(err, ENODEV, "CUDA_VISIBLE_DEVICES or NVIDIA_VISIBLE_DEVICES leaves none");
        return go_without(request, false, false, plan, err);
    }
    if (check_requirements(&machine, &choice, request->env, err) < 0)
        return -1;
    if (gpu_plan_fill(&machine, &choice, wish.capabilities, request, plan, err) < 0)
        return go_without(request, true, true, plan, err);
    put_programs_on_path(request->env, plan);
    choice_set_variables(&machine, &choice, request->env, &plan->env);
    return 0;
}

int gpu_plan_fabric(const char *sysroot, struct edit_list *edits, struct error *err)
{
    static const char *const files[] = {"/etc/nccl.conf",
                                        "/var/run/nvidia-topologyd/virtualTopology.xml"};
    AUTO(machine) machine = {};

    if (machine_open(&machine, sysroot, nullptr, err) < 0)
        return -1;
    add_fabric_nodes(&machine, edits);
    for (size_t i = 0; i < LENGTH(files); i++)
        add_from_host(&machine.host, EDIT_BIND, files[i], files[i], edits);
    return 0;
}

void gpu_plan_clear(struct gpu_plan *plan)
{
    edit_list_clear(&plan->edits);
    strlist_clear(&plan->libraries);
    strlist_clear(&plan->env);
    free(take_pointer(plan->lack));
    plan->gpu_count = 0;
}
