#include "gpu/machine.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

int machine_open(struct machine *machine, const char *sysroot, const char *driver_root,
                 struct error *err)
{
    if (host_open(&machine->host, sysroot, err) < 0)
        return -1;
    if (!driver_root || equal(driver_root, "/"))
        return 0;
    if (host_open(&machine->driver_root, driver_root, err) < 0)
        return fail(err, err->code, "cannot open the driver's root %s: %s", driver_root,
                    strerror(err->code));
    machine->driver_root.may_run = machine->host.may_run;
    return 0;
}

static const struct host *files_of(const struct machine *machine)
{
    return machine->driver_root.is_open ? &machine->driver_root : &machine->host;
}

const struct host *machine_nodes(const struct machine *machine)
{
    const struct host *files = files_of(machine);

    return files != &machine->host && host_has(files, "/dev/nvidiactl") ? files : &machine->host;
}

bool machine_provide_node(const struct machine *machine, const char *path, const char *first,
                          const char *second)
{
    if (host_has(machine_nodes(machine), path))
        return true;
    driver_make_nodes(&machine->driver, first, second);
    return host_has(machine_nodes(machine), path);
}

/* A scheduler hides others' GPUs by a device cgroup, and a container round us by their nodes. */
static int keep_usable(struct machine *machine, struct error *err)
{
    struct gpu_list *gpus = &machine->gpus;
    bool any_node = false;
    size_t kept = 0;

    for (size_t i = 0; i < gpus->count; i++) {
        autofree char *node = xasprintf("/dev/nvidia%u", gpus->items[i].minor);
        bool present = machine_provide_node(machine, node, "-c", node + strlen("/dev/nvidia"));
        bool usable = present && host_may_use(machine_nodes(machine), node);

        any_node |= present;
        machine->usable |= (uint64_t)usable << machine->host_count++;
        if (usable)
            gpus->items[kept++] = gpus->items[i];
    }
    gpus->count = kept;
    if (!any_node || !machine_provide_node(machine, "/dev/nvidiactl", "-c", "255"))
        return fail(err, ENOENT,
                    "the /dev/nvidia* nodes are missing; 'sudo nvidia-smi' makes them");
    if (kept == 0 || !host_may_use(machine_nodes(machine), "/dev/nvidiactl"))
        return fail(
            err, EACCES,
            "you may not open /dev/nvidia*; ask your scheduler for a GPU, or join the group "
            "that 'ls -l /dev/nvidiactl' shows");
    return 0;
}

int machine_read(struct machine *machine, struct error *err)
{
    gpu_list_read(&machine->host, &machine->gpus);
    if (machine->gpus.count == 0 && (machine->is_wsl = host_is_wsl(&machine->host))) {
        *array_append(machine->gpus.items, machine->gpus.count) = (struct gpu){.brand = -1};
        return 0;
    }
    if (machine->gpus.count == 0)
        return fail(err, ENODEV, "%s; 'gpubox doctor' says why",
                    *machine->gpus.driver_version ? "NVIDIA's driver has no GPU"
                                                  : "no NVIDIA driver is loaded");
    if (driver_find(files_of(machine), machine->gpus.driver_version, &machine->driver, err) < 0)
        return -1;
    return keep_usable(machine, err);
}

static char *nvml_library(const struct machine *machine)
{
    return machine->is_wsl ? xstrdup(WSL_LIBRARIES "/libnvidia-ml.so.1")
                           : driver_library(&machine->driver, "libnvidia-ml");
}

int machine_open_nvml(const struct machine *machine, struct nvml_session *session,
                      struct error *err)
{
    autofree char *library = nvml_library(machine);

    return nvml_session_open(session, files_of(machine), library, &machine->gpus, err);
}

int machine_ask_nvml(struct machine *machine, struct error *err)
{
    if (!machine->asked_nvml) {
        autofree char *library = nvml_library(machine);

        nvml_ask(files_of(machine), library, &machine->gpus, &machine->cuda, &machine->nvml_error);
        machine->asked_nvml = true;
    }
    return machine->nvml_error.code ? (*err = machine->nvml_error, -1) : 0;
}

void machine_clear(struct machine *machine)
{
    driver_clear(&machine->driver);
    gpu_list_clear(&machine->gpus);
    host_clear(&machine->driver_root);
    host_clear(&machine->host);
}
