#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "check/check.h"
#include "host/generation.h"
#include "host/version.h"

/* sm_61, compute_61, 6.1 or 61; 0 for anything else. */
static unsigned parse_sm(const char *text)
{
    autofree char *copy = lower_case(xstrdup(text));
    char *digits = trim(copy), *point;
    uint64_t sm;

    digits += after_prefix(digits, "sm")        ? strlen("sm")
              : after_prefix(digits, "compute") ? strlen("compute")
                                                : 0;
    digits += *digits == '_';
    if ((point = strchr(digits, '.')) && strlen(point) == 2)
        memmove(point, point + 1, 2);
    if (ends_with(digits, "a") || ends_with(digits, "f"))
        digits[strlen(digits) - 1] = '\0';
    return parse_number(digits, 199, &sm) && sm >= 20 ? (unsigned)sm : 0;
}

static void add_model(struct judged *judged, struct gpu *gpu, unsigned sm)
{
    *array_append(judged->choice.items, judged->choice.count) =
        (struct chosen_gpu){(size_t)(gpu - judged->machine.gpus.items), WHOLE_GPU};
    if (sm == 0)
        return;
    snprintf(gpu->architecture, sizeof gpu->architecture, "%u.%u", sm / 10 % 100, sm % 10);
    for (size_t i = 0; i < judged->model_count; i++)
        if (judged->models[i] == sm)
            return;
    *array_append(judged->models, judged->model_count) = sm;
}

static int describe_gpu(struct judged *judged, const char *name, struct error *err)
{
    struct gpu *gpu = array_append(judged->machine.gpus.items, judged->machine.gpus.count);
    unsigned sm = parse_sm(name);

    /* Only data-centre GPUs have these. */
    gpu->brand =
        sm == 60 || sm == 70 || sm == 80 || sm == 90 || sm == 100 || sm == 103 ? BRAND_TESLA : -1;
    if (!sm && !(sm = sm_of_model(name, &gpu->brand)))
        return fail(err, EINVAL,
                    "--gpu %s: that name is not known; give its compute capability, such as sm_86",
                    name);
    snprintf(gpu->model, sizeof gpu->model, "%s", name);
    add_model(judged, gpu, sm);
    return 0;
}

/* NVML is slow, so it is asked only about a GPU that neither its id nor its name tells. */
static void read_gpus(struct judged *judged)
{
    struct machine *machine = &judged->machine;
    struct error ignored; /* the GPU is then unknown */

    if (machine_read(machine, &ignored) < 0 && machine->gpus.count == 0) {
        gpu_list_clear(&machine->gpus);
        gpu_list_read(&machine->host, &machine->gpus);
    }
    for (size_t i = 0; i < machine->gpus.count; i++) {
        struct gpu *gpu = &machine->gpus.items[i];
        autofree char *path = xasprintf("/sys/bus/pci/devices/%s/device", gpu->address);
        autofree char *id = host_text(&machine->host, path);
        unsigned by_name = sm_of_model(gpu->model, &gpu->brand);
        unsigned sm = id ? sm_of_device((unsigned)strtoul(id, nullptr, 16)) : 0;

        if (!sm && !(sm = by_name) && machine_ask_nvml(machine, &ignored) == 0)
            sm = parse_sm(gpu->architecture);
        add_model(judged, gpu, sm);
    }
}

int judged_open(struct judged *judged, const char *sysroot, const char *gpu, const char *driver,
                struct error *err)
{
    struct machine *machine = &judged->machine;
    char *version = machine->gpus.driver_version;

    if (driver && (!is_version(driver) || version_major(driver) < 300 ||
                   strlen(driver) >= sizeof machine->gpus.driver_version))
        return fail(err, EINVAL,
                    "--driver %s: expected a driver's version, such as 535.104.05 or 580", driver);
    if (machine_open(machine, sysroot, nullptr, err) < 0 ||
        (gpu && describe_gpu(judged, gpu, err) < 0))
        return -1;
    if (!gpu)
        read_gpus(judged);
    judged->is_here = !gpu;
    judged->is_as_found = !gpu && !driver;
    if (driver)
        snprintf(version, sizeof machine->gpus.driver_version, "%s%s", driver,
                 strchr(driver, '.') ? "" : NEWEST_OF_BRANCH);
    if (gpu || driver) {
        machine->asked_nvml = true;
        *machine->cuda.text = '\0';
    }
    judged->driver = driver ? driver : *version ? version : nullptr;
    return 0;
}

void judged_clear(struct judged *judged)
{
    machine_clear(&judged->machine);
    choice_clear(&judged->choice);
    free(judged->models);
}
