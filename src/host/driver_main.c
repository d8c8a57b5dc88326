/* Loads one of the driver's libraries, and prints what it says as JSON:
 *
 *     gpubox-driver nvml LIBRARY PCI_ADDRESS...
 *     gpubox-driver cuda LIBRARY
 */
#include <dlfcn.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"
#include "host/gpus.h"

static void *library;

/* Each function returns 0 for success. A device is an opaque pointer. */
#define CALL(name, parameters, ...)                                                                \
    __extension__({                                                                                \
        int(*function) parameters =                                                                \
            dlsym(library, name); /* NOLINT: a list takes no parentheses */                        \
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

static int ask_nvml(char **addresses, json_object *answers, struct error *err)
{
    int cuda;

    int code = CALL("nvmlInit_v2", (void));
    if (code != 0)
        return fail(err, EIO, "NVML does not start (error %d); try nvidia-smi", code);
    if (CALL("nvmlSystemGetCudaDriverVersion", (int *), &cuda) == 0)
        add_version(answers, "cuda", cuda / 1000, cuda % 1000 / 10);

    json_object *gpus = json_object_new_array();
    for (; *addresses; addresses++)
        json_object_array_add(gpus, ask_gpu(*addresses));
    json_object_object_add(answers, "gpus", gpus);
    return 0;
}

static void ask_cuda(json_object *answers)
{
    int number;

    json_set_int(answers, "code", CALL("cuInit", (unsigned), 0));
    if (CALL("cuDriverGetVersion", (int *), &number) == 0)
        add_version(answers, "version", number / 1000, number % 1000 / 10);
    if (CALL("cuDeviceGetCount", (int *), &number) == 0)
        json_set_int(answers, "devices", number);
}

int main(int argc, char **argv)
{
    autojson json_object *answers = json_object_new_object();
    struct error err;

    if (argc < 3)
        return EXIT_FAILURE;
    if (!(library = dlopen(argv[2], RTLD_NOW)))
        json_set_string(answers, "error", dlerror());
    else if (equal(argv[1], "cuda"))
        ask_cuda(answers);
    else if (ask_nvml(argv + 3, answers, &err) < 0)
        json_set_string(answers, "error", err.text);
    puts(json_compact(answers));
    return EXIT_SUCCESS;
}
