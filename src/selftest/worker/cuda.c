#include "selftest/worker/cuda.h"

#include <dlfcn.h>
#include <errno.h>

#include "selftest/worker/library.h"

struct cuda cuda;

static const struct import imports[] = {
#define FUNCTION(name, suffix, ...) {#name suffix, &cuda.name},
#include "selftest/worker/cuda.def"
    {},
};

int cuda_check(const char *function, int code, struct error *err)
{
    const char *text = nullptr;

    if (code == 0)
        return 0;
    cuda.cuGetErrorString(code, &text);
    return fail(err,
                code == CUDA_OUT_OF_MEMORY ? ENOMEM
                : code == CUDA_NO_DEVICE   ? ENODEV
                                           : EIO,
                "%s failed with CUDA error %d: %s", function, code, text ? text : "unknown");
}

int cuda_start(const char *library, struct error *err)
{
    void *handle = dlopen(library, RTLD_NOW);

    if (!handle)
        return fail(err, ENOENT, "the driver does not load: %s", dlerror());
    cuda.cuDeviceGetUuid_v2 = dlsym(handle, "cuDeviceGetUuid_v2");
    if (library_import(handle, "the driver's libcuda", imports, err) < 0 ||
        cuda_check("cuInit", cuda.cuInit(0), err) < 0 ||
        cuda_check("cuDriverGetVersion", cuda.cuDriverGetVersion(&cuda.version), err) < 0)
        return -1;
    return cuda_check("cuDeviceGetCount", cuda.cuDeviceGetCount(&cuda.device_count), err);
}
