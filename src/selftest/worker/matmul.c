/* Matrix products on a GPU, and on the CPU beside it. */
#include <dlfcn.h>
#include <math.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "selftest/worker/library.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/product.h"
#include "selftest/worker/record.h"

#define FAST_BLAS                                                                                  \
    "libopenblas.so.0 libscipy_openblas*.so libopenblas64_*.so libmkl_rt.so.2 libblis.so.4"

/* The CPU would take seconds over the GPU's matrices. Each doubling takes eight times as long. */
constexpr uint64_t CPU_FIRST_SIDE = 256;
constexpr uint64_t CPU_THREADED_SIDE = 1024; /* below which starting threads takes the time */
constexpr uint64_t CPU_LAST_SIDE = 2048;
constexpr double CPU_ENOUGH_SECONDS = 0.01;
constexpr int CPU_SAMPLES = 16;
constexpr int64_t BY_ROWS = 101;
constexpr int64_t AS_IT_IS = 111;

/* Some builds take 32-bit integers, and read the low half of each of these. */
typedef void sgemm(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, float, const float *,
                   int64_t, const float *, int64_t, float, float *, int64_t);

struct cpu_result {
    uint64_t n;
    double seconds;
    char *library; /* null for our loop */
    bool is_right;
};

/* Raises `side` for one that has threads. */
static sgemm *find_blas(char **path, uint64_t *side)
{
    static const char *const names[] = {"cblas_sgemm", "scipy_cblas_sgemm64_", "cblas_sgemm64_",
                                        "scipy_cblas_sgemm"};
    struct error ignored;
    void *library = library_find(FAST_BLAS, path, &ignored);
    sgemm *function = nullptr;

    if (library)
        *side = CPU_THREADED_SIDE;
    else
        library = library_find("libblas.so.3", path, &ignored);
    for (size_t i = 0; library && !function && i < LENGTH(names); i++)
        function = dlsym(library, names[i]);
    if (!function)
        free(take_pointer(*path));
    return function;
}

static void multiply_plainly(uint64_t n, const float *restrict a, const float *restrict b,
                             float *restrict c)
{
    memset(c, 0, n * n * sizeof *c);
    for (uint64_t row = 0; row < n; row++)
        for (uint64_t k = 0; k < n; k++)
            for (uint64_t column = 0; column < n; column++)
                c[row * n + column] += a[row * n + k] * b[k * n + column];
}

static void time_cpu(sgemm *blas, struct cpu_result *result)
{
    uint64_t n = result->n, count = n * n, seed = new_seed();
    struct factors factors = new_fractions(n, SINGLE);
    autofree float *a = xcalloc(3 * count, sizeof *a);
    float *b = a + count, *c = b + count;
    int64_t side = (int64_t)n;

    for (uint64_t i = 0; i < count; i++) {
        a[i] = factor_at(factors, factors.seed_a, i);
        b[i] = factor_at(factors, factors.seed_b, i);
    }
    result->seconds = INFINITY;
    for (int round = 0; round < 2; round++) {
        double start = clock_now();

        if (blas)
            blas(BY_ROWS, AS_IT_IS, AS_IT_IS, side, side, side, 1, a, side, b, side, 0, c, side);
        else
            multiply_plainly(n, a, b, c);

        double seconds = clock_now() - start;
        result->seconds = seconds < result->seconds ? seconds : result->seconds;
    }
    for (uint64_t i = 0; i < CPU_SAMPLES; i++) {
        uint64_t position = random_word(seed, i) & (count - 1); /* it is a power of two */

        result->is_right &= is_element(factors, SINGLE, position, c[position]);
    }
}

/* Once, however many GPUs there are. */
static const struct cpu_result *measure_cpu(bool is_plain)
{
    static struct cpu_result result;

    if (result.n)
        return &result;

    result = (struct cpu_result){CPU_FIRST_SIDE, .is_right = true};

    sgemm *blas = is_plain ? nullptr : find_blas(&result.library, &result.n);
    time_cpu(blas, &result);
    while (result.n < CPU_LAST_SIDE && result.seconds < CPU_ENOUGH_SECONDS) {
        result.n *= 2;
        time_cpu(blas, &result);
    }
    return &result;
}

static void test_cpu(const struct trial *trial, struct gpu *gpu)
{
    const struct cpu_result *cpu = measure_cpu(trial->settings.plain);

    if (!cpu->is_right)
        gpu_fail(gpu, EIO, "wrong result in the CPU's product, by %s",
                 cpu->library ? cpu->library : "a plain loop");
    if (!figure_begin(gpu, "cpu-fp32", product_operations(cpu->n) / cpu->seconds))
        return;
    record_number("n", (double)cpu->n);
    record_text("library", cpu->library ? path_name(cpu->library) : nullptr);
    record_end();
}

static void test_precision(const struct trial *trial, struct gpu *gpu, enum precision precision,
                           const char *name)
{
    if (product_obstacle(gpu, precision)) {
        record_omitted(gpu, name, product_obstacle(gpu, precision));
        return;
    }

    AUTO(product) product = product_make(gpu, precision, trial->settings.plain);
    double seconds = gpu_time(gpu, product_run, &product);
    if (figure_begin(gpu, name, product_operations(product.factors.n) / seconds)) {
        record_product(&product);
        record_end();
    }
    product_check_sample(&product);
    product_check_whole(&product);
    gpu_release(gpu);
}

void test_matmul(const struct trial *trial, struct gpu *gpu)
{
    test_precision(trial, gpu, SINGLE, "fp32");
    test_precision(trial, gpu, HALF, "fp16");
    test_cpu(trial, gpu);
}
