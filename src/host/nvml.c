#include "host/nvml.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/process.h"

enum {
    NVML_MILLISECONDS = 60000 /* eight GPUs without persistence mode take half of that */
};

struct answers {
    bool complete;
    struct error error;
    struct cuda_version cuda;
    struct gpu gpus[MAX_GPUS];
};

/* Each function returns 0 for success. A device is an opaque pointer. */
#define CALL(library, name, parameters, ...)                                                       \
    __extension__({                                                                                \
        int(*function) parameters = dlsym(library, name);                                          \
        function ? function(__VA_ARGS__) : -1;                                                     \
    })

const char *nvml_brand_name(int brand)
{
    static const char *const names[] = {
        "unknown",   "quadro",    "tesla",  "nvs",        "grid",     "geforce",
        "titan",     "vapps",     "vpc",    "vcs",        "vws",      "cloudgaming",
        "quadrortx", "nvidiartx", "nvidia", "geforcertx", "titanrtx",
    };

    return names[brand > 0 && (size_t)brand < LENGTH(names) ? brand : 0];
}

static void ask_instances(void *nvml, void *device, struct gpu *gpu)
{
    gpu->instance_count = 0;
    for (unsigned index = 0; index < MAX_INSTANCES; index++) {
        struct mig_instance *instance = &gpu->instances[gpu->instance_count];
        void *part;

        if (CALL(nvml, "nvmlDeviceGetMigDeviceHandleByIndex", (void *, unsigned, void **), device,
                 index, &part) == 0 &&
            CALL(nvml, "nvmlDeviceGetGpuInstanceId", (void *, unsigned *), part,
                 &instance->gpu_instance) == 0 &&
            CALL(nvml, "nvmlDeviceGetComputeInstanceId", (void *, unsigned *), part,
                 &instance->compute_instance) == 0 &&
            CALL(nvml, "nvmlDeviceGetUUID", (void *, char *, unsigned), part, instance->uuid,
                 UUID_SIZE) == 0)
            gpu->instance_count++;
    }
}

static void ask_gpu(void *nvml, struct gpu *gpu)
{
    void *device;
    int major, minor;

    if (CALL(nvml, "nvmlDeviceGetHandleByPciBusId_v2", (const char *, void **), gpu->address,
             &device) != 0)
        return;
    CALL(nvml, "nvmlDeviceGetBrand", (void *, int *), device, &gpu->brand);
    CALL(nvml, "nvmlDeviceGetUUID", (void *, char *, unsigned), device, gpu->uuid, UUID_SIZE);
    if (CALL(nvml, "nvmlDeviceGetCudaComputeCapability", (void *, int *, int *), device, &major,
             &minor) == 0)
        snprintf(gpu->architecture, sizeof gpu->architecture, "%d.%d", major % 1000, minor % 1000);
    if (gpu->instance_count > 0)
        ask_instances(nvml, device, gpu);
}

static int ask(const char *path, size_t gpu_count, struct answers *answers, struct error *err)
{
    void *nvml = dlopen(path, RTLD_NOW);
    int cuda;

    if (!nvml)
        return fail(err, ENOENT, "cannot load NVML: %s", dlerror());

    int code = CALL(nvml, "nvmlInit_v2", (void));
    if (code != 0)
        return fail(err, EIO, "NVML does not start (error %d); try nvidia-smi", code);
    if (CALL(nvml, "nvmlSystemGetCudaDriverVersion", (int *), &cuda) == 0)
        snprintf(answers->cuda.text, sizeof answers->cuda.text, "%d.%d", cuda / 1000,
                 cuda % 1000 / 10);
    for (size_t i = 0; i < gpu_count; i++)
        ask_gpu(nvml, &answers->gpus[i]);
    return 0;
}

static int ask_in_child(const char *path, size_t gpu_count, struct answers *answers,
                        struct error *err)
{
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();

    if (child < 0)
        return fail_errno(err, "cannot ask NVML");
    if (child == 0) {
        release_stdio();
        close_other_fds(&ends[1], 1);
        answers->complete = ask(path, gpu_count, answers, &answers->error) == 0;
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);

    autoclose int ended = ends[0];
    if (poll(&(struct pollfd){ended, POLLIN}, 1, NVML_MILLISECONDS) == 0) {
        kill(child, SIGKILL);
        return fail(err, ETIMEDOUT, "NVML does not answer; the driver is stuck, see 'sudo dmesg'");
    }
    process_wait(child);
    if (!answers->complete && !answers->error.code)
        return fail(err, EIO, "NVML crashed");
    return answers->complete ? 0 : (*err = answers->error, -1);
}

int nvml_ask(const struct host *host, const char *library, struct gpu_list *gpus,
             struct cuda_version *cuda, struct error *err)
{
    autofree char *path = library && host->may_run ? host_locate(host, library) : NULL;

    if (!path)
        return fail(err, ENOENT,
                    host->may_run ? "the driver lacks libnvidia-ml"
                                  : "nothing is loaded from a sysroot");

    struct answers *answers =
        mmap(NULL, sizeof *answers, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (answers == MAP_FAILED)
        return fail_errno(err, "cannot ask NVML");
    for (size_t i = 0; i < gpus->count; i++)
        answers->gpus[i] = gpus->items[i];

    int result = ask_in_child(path, gpus->count, answers, err);
    for (size_t i = 0; i < gpus->count && result == 0; i++)
        gpus->items[i] = answers->gpus[i];
    *cuda = answers->cuda;
    munmap(answers, sizeof *answers);
    return result;
}
