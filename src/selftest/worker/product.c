#include "selftest/worker/product.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "selftest/worker/cublas.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/record.h"

constexpr int FIRST_TENSOR_SM = 70;
constexpr int SAMPLES = 64;

const char *product_obstacle(const struct gpu *gpu, enum precision precision)
{
    /* The Turing cards that lack them: GTX 16, MX, and T400 to T2000. */
    bool is_small_turing = gpu->sm == 75 && (strstr(gpu->name, "GTX") || strstr(gpu->name, " MX") ||
                                             fnmatch("* T[0-9][0-9][0-9]*", gpu->name, 0) == 0);

    return precision == HALF && (gpu->sm < FIRST_TENSOR_SM || is_small_turing)
               ? "this GPU has no tensor cores"
               : nullptr;
}

struct factors new_fractions(uint64_t n, enum precision precision)
{
    uint64_t range = precision == HALF ? 1 << 10 : 1 << 23;

    return (struct factors){n, new_seed(), new_seed(), range, range};
}

float factor_at(struct factors factors, uint64_t seed, uint64_t position)
{
    return (float)random_whole(seed, position, factors.range) / (float)factors.divisor;
}

bool is_element(struct factors factors, enum precision precision, uint64_t position, double value)
{
    uint64_t n = factors.n, row = position / n, column = position % n;
    double exact = 0;

    for (uint64_t k = 0; k < n; k++)
        exact += (double)factor_at(factors, factors.seed_a, row * n + k) *
                 factor_at(factors, factors.seed_b, k * n + column);
    /* In half precision, partial sums may be rounded as well as the result. */
    return fabs(value - exact) <=
           (precision == HALF ? (fabs(exact) + 64) * 0x1p-9 : (double)n * 0x1p-21);
}

static void fill_factors(struct product *product, struct factors factors)
{
    uint64_t count = factors.n * factors.n;

    product->factors = factors;
    for (int i = 0; i < 2; i++)
        gpu_launch(product->gpu, nullptr, KERNEL_FILL_NUMBERS, blocks_for(count),
                   i ? product->b : product->a, count, product->precision,
                   i ? factors.seed_b : factors.seed_a, factors.range, factors.divisor);
}

/* Large enough to fill the GPU, and small enough to take a fraction of a second. */
static uint64_t choose_side(struct gpu *gpu)
{
    uint64_t n = gpu->processors >= 64 ? 8192 : gpu->processors >= 10 ? 4096 : 2048;
    uint64_t room = gpu_portion(gpu, n * n * SINGLE, 5);

    while (n * n * SINGLE > room)
        n /= 2;
    return n;
}

struct product product_make(struct gpu *gpu, enum precision precision, bool is_plain)
{
    struct product product = {gpu, precision, .cublas = is_plain ? nullptr : cublas_open(gpu)};
    uint64_t n = choose_side(gpu);

    product.a = gpu_allocate(gpu, n * n * precision);
    product.b = gpu_allocate(gpu, n * n * precision);
    product.c = gpu_allocate(gpu, n * n * precision);
    fill_factors(&product, new_fractions(n, precision));
    return product;
}

void product_clear(struct product *product)
{
    cublas_close(take_pointer(product->cublas));
}

void product_run(void *context)
{
    struct product *product = context;
    uint64_t n = product->factors.n;

    if (product->cublas)
        cublas_multiply(product);
    else
        gpu_launch(product->gpu, nullptr,
                   product->precision == HALF ? KERNEL_MULTIPLY_HALF : KERNEL_MULTIPLY_SINGLE,
                   (n / TILE) * (n / TILE), product->c, product->a, product->b, n);
}

double product_operations(uint64_t n)
{
    return (double)(2 * n * n * n);
}

void record_product(const struct product *product)
{
    record_number("n", (double)product->factors.n);
    record_text("library", product->cublas ? cublas_title() : nullptr);
}

static const char *name_of(const struct product *product)
{
    return product->precision == HALF ? "fp16" : "fp32";
}

void product_check_sample(struct product *product)
{
    uint64_t n = product->factors.n, seed = new_seed();

    for (uint64_t i = 0; i < SAMPLES && !product->gpu->fault.code; i++) {
        uint64_t position = i == 0 ? 0 : random_word(seed, i) % (n * n);
        union {
            _Float16 half;
            float single;
        } number = {};

        gpu_read(product->gpu, &number, product->c + position * product->precision,
                 product->precision);

        double value = product->precision == HALF ? number.half : number.single;
        if (!is_element(product->factors, product->precision, position, value))
            gpu_fail(product->gpu, EIO,
                     "wrong result in an %s product: row %" PRIu64 ", column %" PRIu64 " is %g",
                     name_of(product), position / n, position % n, value);
    }
}

/* Returns the address of matrix * weights. */
static uint64_t weigh(struct product *product, uint64_t matrix, uint64_t weights)
{
    uint64_t n = product->factors.n, sums = gpu_allocate(product->gpu, n * sizeof(uint64_t));

    pattern_fill(product->gpu, nullptr, sums, n * sizeof(uint64_t), (struct pattern){});
    gpu_launch(product->gpu, nullptr, KERNEL_WEIGH, n, sums, matrix, weights, n,
               product->precision);
    return sums;
}

/* Freivalds' test: c * w must equal a * (b * w). The factors are so small that no sum is rounded,
 * and the weights are odd, so that no single error cancels modulo 2^64. */
void product_check_whole(struct product *product)
{
    struct gpu *gpu = product->gpu;
    uint64_t n = product->factors.n, size = n * sizeof(uint64_t), weights = gpu_allocate(gpu, size);
    autofree uint64_t *found = xcalloc(2 * n, sizeof *found);

    fill_factors(product, (struct factors){n, new_seed(), new_seed(),
                                           product->precision == HALF ? 1 : 31, 1});
    product_run(product);
    pattern_fill(gpu, nullptr, weights, size, (struct pattern){new_seed(), UINT64_MAX - 1, 1});
    gpu_read(gpu, found, weigh(product, product->c, weights), size);
    gpu_read(gpu, found + n, weigh(product, product->a, weigh(product, product->b, weights)), size);
    for (uint64_t row = 0; row < n; row++)
        if (found[row] != found[n + row])
            gpu_fail(gpu, EIO, "wrong result in an %s product: row %" PRIu64 " does not add up",
                     name_of(product), row);
}
