#include "host/gpus.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "host/version.h"

#define CAPABILITIES NVIDIA_PROC "/capabilities"

/* "NVRM version: NVIDIA UNIX ... Kernel Module ... 580.65.06 ..." */
static void read_driver_version(const struct host *host, struct gpu_list *gpus)
{
    autofree char *text = host_text(host, NVIDIA_PROC "/version");
    AUTO(strlist) words = {};

    strlist_split(&words, text ? text : "", " \n");
    for (size_t i = 0; i < words.count && !*gpus->driver_version; i++)
        if (is_version(words.items[i]) && strchr(words.items[i], '.'))
            snprintf(gpus->driver_version, sizeof gpus->driver_version, "%s", words.items[i]);
}

static bool is_numbered(const char *name, const char *prefix, unsigned *number)
{
    const char *digits = after_prefix(name, prefix);
    uint64_t value = 0;
    bool valid = digits && parse_number(digits, UINT16_MAX, &value);

    *number = (unsigned)value;
    return valid;
}

static void read_instances(const struct host *host, struct gpu *gpu)
{
    autofree char *folder = xasprintf(CAPABILITIES "/gpu%u/mig", gpu->minor);
    AUTO(strlist) outer = {};
    struct mig_instance instance = {};

    host_list(host, folder, &outer);
    for (size_t i = 0; i < outer.count; i++) {
        autofree char *path = path_join(folder, outer.items[i]);
        AUTO(strlist) inner = {};

        if (is_numbered(outer.items[i], "gi", &instance.gpu_instance))
            host_list(host, path, &inner);
        for (size_t j = 0; j < inner.count && gpu->instance_count < MAX_INSTANCES; j++)
            if (is_numbered(inner.items[j], "ci", &instance.compute_instance))
                gpu->instances[gpu->instance_count++] = instance;
    }
}

static bool read_gpu(const struct host *host, const char *address, struct gpu *gpu)
{
    autofree char *path = xasprintf(NVIDIA_PROC "/gpus/%s/information", address);
    autofree char *text = host_text(host, path);
    autofree char *minor = field_of(text, "Device Minor"), *uuid = field_of(text, "GPU UUID");
    autofree char *model = field_of(text, "Model"), *excluded = field_of(text, "GPU Excluded");

    *gpu = (struct gpu){.brand = -1};
    if (!minor || !is_numbered(minor, "", &gpu->minor) || equal(excluded, "Yes"))
        return false;
    snprintf(gpu->address, sizeof gpu->address, "%s", address);
    snprintf(gpu->uuid, sizeof gpu->uuid, "%s", uuid && !strchr(uuid, '?') ? uuid : "");
    snprintf(gpu->model, sizeof gpu->model, "%s", model ? model : "Unknown");
    read_instances(host, gpu);
    return true;
}

void gpu_list_read(const struct host *host, struct gpu_list *gpus)
{
    AUTO(strlist) addresses = {};
    struct gpu gpu;

    read_driver_version(host, gpus);
    host_list(host, NVIDIA_PROC "/gpus", &addresses);
    for (size_t i = 0; i < addresses.count && gpus->count < MAX_GPUS; i++)
        if (read_gpu(host, addresses.items[i], &gpu))
            *array_append(gpus->items, gpus->count) = gpu;
}

bool gpu_list_has_all_names(const struct host *host, const struct gpu_list *gpus)
{
    for (const struct gpu *gpu = gpus->items; gpu < gpus->items + gpus->count; gpu++)
        if (!*gpu->uuid || equal(gpu->model, "Unknown") || gpu->instance_count > 0)
            return false;
    return host_has(host, CAPABILITIES); /* a container may hide that, and so the instances */
}

void gpu_list_clear(struct gpu_list *gpus)
{
    free(gpus->items);
    *gpus = (struct gpu_list){};
}

bool host_is_wsl(const struct host *host)
{
    return host_has(host, "/dev/dxg") && host_has(host, "/usr/lib/wsl/lib/libcuda.so.1");
}

void capability_node(const struct host *host, const char *name, struct strlist *nodes)
{
    autofree char *file = path_join(CAPABILITIES, name), *text = host_text(host, file);
    autofree char *minor = field_of(text, "DeviceFileMinor");
    unsigned number;

    if (minor && is_numbered(minor, "", &number))
        strlist_adopt(nodes, xasprintf("/dev/nvidia-caps/nvidia-cap%u", number));
}

void mig_instance_nodes(const struct host *host, const struct gpu *gpu,
                        const struct mig_instance *instance, struct strlist *nodes)
{
    autofree char *folder = xasprintf("gpu%u/mig/gi%u", gpu->minor, instance->gpu_instance);
    autofree char *outer = path_join(folder, "access");
    autofree char *inner = xasprintf("%s/ci%u/access", folder, instance->compute_instance);

    capability_node(host, outer, nodes);
    capability_node(host, inner, nodes);
}

int host_major_of(const struct host *host, const char *driver)
{
    autofree char *text = host_text(host, "/proc/devices"), *end = xasprintf(" %s", driver);

    for (char *rest = text, *line; rest && (line = next_line(&rest));)
        if (ends_with(line, end))
            return (int)strtol(line, nullptr, 10);
    return -1;
}
