/* gpubox-nvml LIBRARY PCI_ADDRESS... prints, as JSON, what NVML says about those GPUs. */
#include <dlfcn.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/json.h"
#include "host/gpus.h"

static void *nvml;

/* Each function returns 0 for success. A device is an opaque pointer. */
#define CALL(name, parameters, ...)                                                                \
    __extension__({                                                                                \
        int(*function) parameters = dlsym(nvml, name); /* NOLINT: a list takes no parentheses */   \
        function ? function(__VA_ARGS__) : -1;                                                     \
    })

static void add_uuid(json_object *answer, void *device)
{
    char uuid[UUID_SIZE];

    if (CALL("nvmlDeviceGetUUID", (void *, char *, unsigned), device, uuid, sizeof uuid) == 0)
        json_set_string(answer, "uuid", uuid);
}

static void add_version(json_object *answer, const char *key, int major, int minor)
{
    autofree char *text = xasprintf("%d.%d", major, minor);

    json_set_string(answer, key, text);
}

static json_object *ask_instances(void *device)
{
    json_object *list = json_object_new_array();

    for (unsigned index = 0; index < MAX_INSTANCES; index++) {
        unsigned outer, inner;
        void *part;

        if (CALL("nvmlDeviceGetMigDeviceHandleByIndex", (void *, unsigned, void **), device, index,
                 &part) ||
            CALL("nvmlDeviceGetGpuInstanceId", (void *, unsigned *), part, &outer) ||
            CALL("nvmlDeviceGetComputeInstanceId", (void *, unsigned *), part, &inner))
            continue;

        json_object *entry = json_object_new_object();
        json_set_int(entry, "gpuInstance", outer);
        json_set_int(entry, "computeInstance", inner);
        add_uuid(entry, part);
        json_object_array_add(list, entry);
    }
    return list;
}

static json_object *ask_gpu(const char *address)
{
    json_object *answer = json_object_new_object();
    int brand, major, minor;
    void *device;

    if (CALL("nvmlDeviceGetHandleByPciBusId_v2", (const char *, void **), address, &device) != 0)
        return answer;
    add_uuid(answer, device);
    if (CALL("nvmlDeviceGetBrand", (void *, int *), device, &brand) == 0)
        json_set_int(answer, "brand", brand);
    if (CALL("nvmlDeviceGetCudaComputeCapability", (void *, int *, int *), device, &major,
             &minor) == 0)
        add_version(answer, "architecture", major, minor);
    json_object_object_add(answer, "instances", ask_instances(device));
    return answer;
}

static int ask(char **words, json_object *answers, struct error *err)
{
    int cuda;

    if (!(nvml = dlopen(words[0], RTLD_NOW)))
        return fail(err, ENOENT, "cannot load NVML: %s", dlerror());

    int code = CALL("nvmlInit_v2", (void));
    if (code != 0)
        return fail(err, EIO, "NVML does not start (error %d); try nvidia-smi", code);
    if (CALL("nvmlSystemGetCudaDriverVersion", (int *), &cuda) == 0)
        add_version(answers, "cuda", cuda / 1000, cuda % 1000 / 10);

    json_object *gpus = json_object_new_array();
    while (*++words)
        json_object_array_add(gpus, ask_gpu(*words));
    json_object_object_add(answers, "gpus", gpus);
    return 0;
}

int main(int argc, char **argv)
{
    autojson json_object *answers = json_object_new_object();
    struct error err;

    if (argc < 2)
        return EXIT_FAILURE;
    if (ask(argv + 1, answers, &err) < 0)
        json_set_string(answers, "error", err.text);
    puts(json_compact(answers));
    return EXIT_SUCCESS;
}
