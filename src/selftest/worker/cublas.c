#include "selftest/worker/cublas.h"

#include <errno.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/cleanup.h"
#include "selftest/worker/library.h"
#include "selftest/worker/record.h"

constexpr int OLDEST_MAJOR = 10;
constexpr int MAJORS_AHEAD = 2;

/* cuBLAS's numbers. Before version 11, sums were asked for by their data type. */
constexpr int AS_IT_IS = 0;
constexpr int TYPE_SINGLE = 0;
constexpr int TYPE_HALF = 2;
constexpr int SUMS_IN_SINGLE = 68;
constexpr int ANY_METHOD = -1;
constexpr int ANY_TENSOR_METHOD = 99;
constexpr int NO_MEMORY = 3;

static struct {
    bool was_sought;
    char *path; /* null if there is none */
    struct error problem;
    char title[48];
    int major;
    int (*property)(int, int *);
    int (*create)(void **);
    int (*destroy)(void *);
    int (*multiply)(void *, int, int, int, int, int, const float *, uint64_t, int, int, uint64_t,
                    int, int, const float *, uint64_t, int, int, int, int);
} cublas;

static void *find_among(int newest, int oldest, struct error *err)
{
    AUTO(buffer) names = {};

    for (int major = newest; major >= oldest; major--)
        buffer_printf(&names, "libcublas.so.%d ", major);
    return library_find(names.size ? names.data : "", &cublas.path, err);
}

/* One that is too new for the driver is the last resort: its failure is what programs would meet.
 */
static void load()
{
    int own = cuda.version / 1000, minor = 0, patch = 0;
    const struct import imports[] = {
        {"cublasGetProperty", &cublas.property},
        {"cublasCreate_v2", &cublas.create},
        {"cublasDestroy_v2", &cublas.destroy},
        {"cublasGemmEx", &cublas.multiply},
        {},
    };
    struct error err;
    void *library = find_among(own, OLDEST_MAJOR, &err);

    cublas.was_sought = true;
    if (!library && err.code == ENOENT)
        library = find_among(own + MAJORS_AHEAD, own + 1, &err);
    if (!library || library_import(library, cublas.path, imports, &err) < 0) {
        cublas.problem = err;
        return;
    }
    cublas.property(0, &cublas.major);
    cublas.property(1, &minor);
    cublas.property(2, &patch);
    snprintf(cublas.title, sizeof cublas.title, "cuBLAS %d.%d.%d", cublas.major, minor, patch);
    record_note("%s is %s", cublas.title, cublas.path);
}

static void check(struct gpu *gpu, const char *function, int status)
{
    if (status != 0)
        gpu_fail(gpu, status == NO_MEMORY ? ENOMEM : EIO,
                 "%s of %s failed with status %d%s; --plain tests the GPU without it", function,
                 cublas.title, status,
                 cublas.major > cuda.version / 1000 ? ", as it is too new for the driver" : "");
}

void *cublas_open(struct gpu *gpu)
{
    void *handle = nullptr;

    if (!cublas.was_sought)
        load();
    if (cublas.problem.code && cublas.problem.code != ENOENT)
        gpu_fail(gpu, EIO, "%s; --plain tests the GPU without it", cublas.problem.text);
    if (!cublas.problem.code && !gpu->fault.code)
        check(gpu, "cublasCreate", cublas.create(&handle));
    return gpu->fault.code ? nullptr : handle;
}

void cublas_close(void *handle)
{
    if (handle)
        cublas.destroy(handle);
}

/* cuBLAS goes by columns, so it is given the transposes: c' = b' * a'. */
void cublas_multiply(struct product *product)
{
    bool is_half = product->precision == HALF;
    int n = (int)product->factors.n, type = is_half ? TYPE_HALF : TYPE_SINGLE;

    if (!product->gpu->fault.code)
        check(product->gpu, "cublasGemmEx",
              cublas.multiply(product->cublas, AS_IT_IS, AS_IT_IS, n, n, n, &(float){1}, product->b,
                              type, n, product->a, type, n, &(float){0}, product->c, type, n,
                              cublas.major > OLDEST_MAJOR ? SUMS_IN_SINGLE : TYPE_SINGLE,
                              is_half ? ANY_TENSOR_METHOD : ANY_METHOD));
}

const char *cublas_title()
{
    return cublas.title;
}
