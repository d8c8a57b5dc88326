/* A sustained load on all GPUs at once. Each makes the same products again and again, and every one
 * must equal the first to the bit. */
#include <math.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "selftest/throttles.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/product.h"
#include "selftest/worker/record.h"
#include "selftest/worker/sensors.h"

constexpr double ROUND_SECONDS = 0.25;
constexpr int MOST_IN_ROUND = 256;
constexpr uint64_t WORD = sizeof(uint64_t);

struct load {
    struct product product;
    uint64_t checksum; /* of the first product */
    int in_round;
    double count, seconds; /* so far */
};

struct burner {
    struct gpu *gpu;
    struct load loads[2];
    size_t load_count;
    uint64_t checksums; /* the address of a round's */
    struct ecc_counts ecc_before;
    double hottest, rounds, throttled_rounds;
    unsigned throttles;
};

static void start_round(struct burner *burner, struct load *load)
{
    struct product *product = &load->product;
    uint64_t words = product->factors.n * product->factors.n * product->precision / WORD;
    struct gpu *gpu = burner->gpu;

    gpu_use(gpu);
    pattern_fill(gpu, nullptr, burner->checksums, MOST_IN_ROUND * WORD, (struct pattern){});
    gpu_start_timer(gpu);
    for (int i = 0; i < load->in_round; i++) {
        product_run(product);
        gpu_launch(gpu, nullptr, KERNEL_CHECKSUM, (uint64_t)gpu->processors * 4,
                   burner->checksums + (uint64_t)i * WORD, product->c, words);
    }
    gpu_stop_timer(gpu);
}

static void end_round(struct burner *burner, struct load *load)
{
    uint64_t checksums[MOST_IN_ROUND] = {};
    struct gpu *gpu = burner->gpu;

    gpu_use(gpu);
    load->seconds += gpu_read_timer(gpu);
    gpu_read(gpu, checksums, burner->checksums, sizeof checksums);
    if (load->count == 0)
        load->checksum = checksums[0];
    for (int i = 0; i < load->in_round; i++)
        if (load->count++, checksums[i] != load->checksum)
            gpu_fail(gpu, EIO, "wrong result under load: product %.0f differs from the first",
                     load->count);

    /* It grows step by step, as the first product also pays for loading its kernel. */
    double fitting = ROUND_SECONDS * load->count / load->seconds;
    int most = 4 * load->in_round < MOST_IN_ROUND ? 4 * load->in_round : MOST_IN_ROUND;
    load->in_round = fitting < 1 ? 1 : fitting < most ? (int)fitting : most;
}

static void add_load(const struct trial *trial, struct burner *burner, enum precision precision)
{
    struct load *load = &burner->loads[burner->load_count++];

    *load =
        (struct load){product_make(burner->gpu, precision, trial->settings.plain), .in_round = 1};
    product_run(&load->product);
    product_check_sample(&load->product);
}

static void light(const struct trial *trial, struct burner *burner, struct gpu *gpu)
{
    *burner = (struct burner){gpu, .ecc_before = sensors_ecc(gpu), .hottest = NAN};
    gpu_use(gpu);
    burner->checksums = gpu_allocate(gpu, MOST_IN_ROUND * WORD);
    add_load(trial, burner, SINGLE);
    if (!product_obstacle(gpu, HALF))
        add_load(trial, burner, HALF);
}

/* While the GPU is at work. */
static void watch(const struct trial *trial, struct burner *burner, double elapsed)
{
    struct gpu *gpu = burner->gpu;
    struct readings now = sensors_read(gpu);
    unsigned throttles = isnan(now.throttles) ? 0 : (unsigned)now.throttles & HARMFUL_THROTTLES;

    if (isnan(burner->hottest) || now.celsius > burner->hottest)
        burner->hottest = now.celsius;
    burner->rounds += !isnan(now.throttles);
    burner->throttled_rounds += throttles != 0;
    burner->throttles |= throttles;
    if (sensors_ecc(gpu).uncorrected > burner->ecc_before.uncorrected)
        gpu_fail(gpu, EIO, "its memory had an error that ECC could not correct");
    give_way(trial, gpu);
    record_begin("progress");
    record_number("gpu", gpu->number);
    record_number("elapsed", elapsed);
    record_readings(now);
    record_end();
}

static void record_sensed(const struct burner *burner, const char *name, double value,
                          const char *lack)
{
    if (isnan(value)) {
        record_omitted(burner->gpu, name, lack);
    } else if (figure_begin(burner->gpu, name, value)) {
        record_number("throttles", burner->throttles);
        record_end();
    }
}

/* The figures matter most when the GPU has failed, so its fault is put aside for them. */
static void put_out(struct burner *burner)
{
    struct gpu *gpu = burner->gpu;
    struct error fault = gpu->fault;

    gpu_use(gpu);
    for (struct load *load = burner->loads; load < burner->loads + burner->load_count; load++) {
        double operations = load->count * product_operations(load->product.factors.n);

        if (load->count > 0 && figure_begin(gpu, load->product.precision == HALF ? "fp16" : "fp32",
                                            operations / load->seconds)) {
            record_product(&load->product);
            record_end();
        }
        product_clear(&load->product);
    }
    if (burner->loads[0].count == 0)
        return;
    gpu->fault.code = 0;
    record_sensed(burner, "hottest", burner->hottest, "NVML does not tell");
    record_sensed(burner, "throttled", burner->throttled_rounds / burner->rounds,
                  "NVML does not tell");
    record_sensed(burner, "corrected", sensors_ecc(gpu).corrected - burner->ecc_before.corrected,
                  "it has no ECC, or that is off");
    gpu->fault = fault;
}

void test_burn(const struct trial *trial)
{
    autofree struct burner *burners = xcalloc(trial->count, sizeof *burners);
    double seconds = (double)trial->settings.burn / 1e3;
    size_t count = 0;

    for (size_t i = 0; i < trial->count; i++)
        if (!trial->gpus[i].fault.code)
            light(trial, &burners[count++], &trial->gpus[i]);

    double start = clock_now();
    for (size_t round = 0, burning = count;
         burning > 0 && (round < 4 || clock_now() < start + seconds); round++) {
        burning = 0;
        for (struct burner *one = burners; one < burners + count; one++)
            if (!one->gpu->fault.code)
                start_round(one, &one->loads[round % one->load_count]);
        for (struct burner *one = burners; one < burners + count; one++)
            if (!one->gpu->fault.code)
                watch(trial, one, clock_now() - start);
        for (struct burner *one = burners; one < burners + count; one++) {
            if (!one->gpu->fault.code)
                end_round(one, &one->loads[round % one->load_count]);
            burning += !one->gpu->fault.code;
        }
    }
    for (size_t i = 0; i < count; i++)
        put_out(&burners[i]);
}
