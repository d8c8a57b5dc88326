#include "gpu/plan.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "gpu/compat.h"
#include "gpu/devices.h"
#include "gpu/files.h"
#include "gpu/libraries.h"
#include "gpu/require.h"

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
    AUTO(strlist) folders = {0};

    strlist_split(&folders, path ? path : "", ":");
    if (folders.count > 0 && !strlist_contains(&folders, "/usr/bin"))
        strlist_adopt(&plan->env, xasprintf("PATH=%s:/usr/bin", path));
}

static void add_files(struct machine *machine, const struct choice *choice, unsigned capabilities,
                      const struct gpu_request *request, struct gpu_plan *plan)
{
    AUTO(strlist) libraries = {0};

    add_driver_files(machine, capabilities, library_folder(request->image), &plan->edits,
                     &libraries);
    if (capabilities & CAPABILITY_COMPUTE && !machine->is_wsl)
        add_compat_libraries(machine, choice, request->image, &libraries);
    register_libraries(request->image, &libraries, &plan->edits);
    put_programs_on_path(request->env, plan);
}

/* Where nobody asked for a GPU by name, the container starts without. That goes unsaid only if
 * nothing is broken and the image shows no sign of needing one. */
static int go_without(const struct gpu_request *request, bool is_fault, struct gpu_plan *plan,
                      struct error *err)
{
    if (request->gpus)
        return fail_within(err, "--gpus %s", request->gpus);
    gpu_plan_clear(plan);
    if (is_fault || wants_cuda(request->env))
        strlist_adopt(&plan->notices, xasprintf("starting without a GPU: %s", err->text));
    return 0;
}

int gpu_plan_make(const struct gpu_request *request, struct gpu_plan *plan, struct error *err)
{
    AUTO(gpu_wish) wish = {0};
    AUTO(machine) machine = {0};
    AUTO(choice) choice = {0};

    if (gpu_wish_parse(request->gpus, request->env, &wish, err) < 0 ||
        host_open(&machine.host, request->sysroot, err) < 0)
        return -1;
    if (wish.kind == WISH_NONE)
        return 0;
    if (machine_read(&machine, err) < 0)
        return go_without(request, err->code != ENODEV && err->code != EACCES, plan, err);
    if (choose_gpus(&machine, &wish, request->env, &choice, err) < 0)
        return request->gpus ? fail_within(err, "--gpus %s", request->gpus) : -1;
    if (choice.count == 0) {
        error_set(err, ENODEV, "CUDA_VISIBLE_DEVICES or NVIDIA_VISIBLE_DEVICES leaves none");
        return go_without(request, false, plan, err);
    }
    if (check_requirements(&machine, &choice, request->env, err) < 0)
        return -1;
    if (add_devices(&machine, &choice, wish.capabilities, request->env, &plan->edits, err) < 0)
        return go_without(request, true, plan, err);
    add_files(&machine, &choice, wish.capabilities, request, plan);
    choice_set_variables(&machine, &choice, request->env, &plan->env);
    plan->gpu_count = choice.count;
    return 0;
}

void gpu_plan_clear(struct gpu_plan *plan)
{
    edit_list_clear(&plan->edits);
    strlist_clear(&plan->env);
    strlist_clear(&plan->notices);
    plan->gpu_count = 0;
}
