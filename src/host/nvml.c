#include "host/nvml.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/json.h"
#include "base/process.h"

constexpr int NVML_SECONDS = 60; /* eight GPUs without persistence mode take half of that */

const char *nvml_brand_name(int brand)
{
    static const char *const names[] = {
        "unknown",   "quadro",    "tesla",  "nvs",        "grid",     "geforce",
        "titan",     "vapps",     "vpc",    "vcs",        "vws",      "cloudgaming",
        "quadrortx", "nvidiartx", "nvidia", "geforcertx", "titanrtx",
    };

    return names[brand > 0 && (size_t)brand < LENGTH(names) ? brand : 0];
}

static void copy_text(char *out, size_t size, json_object *object, const char *key)
{
    if (json_get_string(object, key))
        snprintf(out, size, "%s", json_get_string(object, key));
}

static void take_answer(json_object *answer, struct gpu *gpu)
{
    json_object *instances = json_get(answer, "instances", json_type_array);

    gpu->brand = (int)json_get_int(answer, "brand", -1);
    copy_text(gpu->uuid, sizeof gpu->uuid, answer, "uuid");
    copy_text(gpu->architecture, sizeof gpu->architecture, answer, "architecture");
    gpu->instance_count = 0;
    for (size_t i = 0; i < json_length(instances) && i < MAX_INSTANCES; i++) {
        json_object *entry = json_object_array_get_idx(instances, i);
        struct mig_instance *instance = &gpu->instances[gpu->instance_count++];

        instance->gpu_instance = (unsigned)json_get_int(entry, "gpuInstance", 0);
        instance->compute_instance = (unsigned)json_get_int(entry, "computeInstance", 0);
        copy_text(instance->uuid, sizeof instance->uuid, entry, "uuid");
    }
}

static json_object *ask(const char *library, const struct gpu_list *gpus, struct error *err)
{
    autofree char *program = program_companion("gpubox-driver", err);
    AUTO(strlist) words = {};
    AUTO(buffer) output = {};

    if (!program)
        return nullptr;
    strlist_add(&words, program);
    strlist_add(&words, "nvml");
    strlist_add(&words, library);
    for (size_t i = 0; i < gpus->count; i++)
        strlist_add(&words, gpus->items[i].address);
    if (process_capture((const char **)words.items, nullptr, NVML_SECONDS, &output, err) < 0)
        return error_prefix(err, "NVML does not answer; see 'sudo dmesg'"), nullptr;
    return json_parse(output.data, output.size, "NVML's answer", err);
}

int nvml_ask(const struct host *host, const char *library, struct gpu_list *gpus,
             struct cuda_version *cuda, struct error *err)
{
    autofree char *path = library && host->may_run ? host_locate(host, library) : nullptr;

    if (!path)
        return fail(err, ENOENT, "%s",
                    host->may_run ? "the driver lacks libnvidia-ml"
                                  : "nothing is loaded from a sysroot");

    autojson json_object *answers = ask(path, gpus, err);
    json_object *list = json_get(answers, "gpus", json_type_array);
    if (!answers)
        return -1;
    if (json_get_string(answers, "error"))
        return fail(err, EIO, "%s", json_get_string(answers, "error"));
    copy_text(cuda->text, sizeof cuda->text, answers, "cuda");
    for (size_t i = 0; i < json_length(list) && i < gpus->count; i++)
        take_answer(json_object_array_get_idx(list, i), &gpus->items[i]);
    return 0;
}
