/* gpubox-selftest: runs the tests, on the host or in an image, and prints what it measured. It
 * needs only the C library. `gpubox selftest` starts it, judges the figures, and kills it if it
 * hangs. */
#include <stdio.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/strlist.h"
#include "base/text.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/record.h"
#include "selftest/worker/sensors.h"

static const struct part {
    const char *name;
    void (*of_one)(const struct trial *, struct gpu *);
    void (*of_all)(const struct trial *);
    size_t least_gpus;
} parts[] = {
    {"device", test_device},
    {"context", test_context},
    {"bandwidth", test_bandwidth},
    {"streams", test_streams},
    {"matmul", test_matmul},
    {"memory", test_memory},
    {"bandwidth", .of_all = test_peers, .least_gpus = 2},
    {"allreduce", .of_all = test_allreduce},
    {"burn", .of_all = test_burn},
};

bool is_obstacle(const struct error *fault)
{
    return fault->code == EBUSY || fault->code == ENOMEM || fault->code == ENOTSUP;
}

struct gpu *first_at_fault(const struct trial *trial)
{
    struct gpu *found = nullptr;

    for (struct gpu *gpu = trial->gpus; gpu < trial->gpus + trial->count; gpu++)
        if (gpu->fault.code &&
            (!found || (is_obstacle(&found->fault) && !is_obstacle(&gpu->fault))))
            found = gpu;
    return found;
}

static void announce(const struct trial *, const struct part *part, struct gpu *gpu)
{
    record_begin("plan");
    record_text("part", part->name);
    if (gpu)
        record_number("gpu", gpu->number);
    record_end();
}

static void conclude(const struct trial *trial, bool names_gpu)
{
    struct gpu *culprit = first_at_fault(trial);

    if (culprit && names_gpu)
        error_prefix(&culprit->fault, "GPU %u", culprit->number);
    record_begin("end");
    record_text("status", !culprit                       ? "passed"
                          : is_obstacle(&culprit->fault) ? "skipped"
                                                         : "failed");
    record_text("reason", culprit ? culprit->fault.text : nullptr);
    record_end();
    for (size_t i = 0; i < trial->count; i++) {
        gpu_release(&trial->gpus[i]);
        trial->gpus[i].fault = (struct error){};
    }
}

static void run(const struct trial *trial, const struct part *part, struct gpu *gpu)
{
    if (!gpu) {
        for (size_t i = 0; i < trial->count; i++)
            give_way(trial, &trial->gpus[i]);
        part->of_all(trial);
    } else if (part->of_one == test_device) {
        test_device(trial, gpu);
    } else {
        give_way(trial, gpu);
        gpu_use(gpu);
        if (!gpu->fault.code)
            part->of_one(trial, gpu);
    }
    conclude(trial, !gpu && trial->count > 1);
}

/* Each GPU by itself, and then all together. */
static void for_each_test(const struct trial *trial,
                          void (*action)(const struct trial *, const struct part *, struct gpu *))
{
    for (size_t i = 0; i <= trial->count; i++) {
        struct gpu *gpu = i < trial->count ? &trial->gpus[i] : nullptr;

        for (const struct part *part = parts; part < parts + LENGTH(parts); part++)
            if (is_one_of(part->name, trial->settings.parts) && !gpu == !part->of_one &&
                trial->count >= part->least_gpus)
                action(trial, part, gpu);
    }
}

static int open_gpus(struct trial *trial, struct error *err)
{
    const struct settings *settings = &trial->settings;
    size_t visible = (size_t)cuda.device_count;
    AUTO(strlist) numbers = {};
    uint64_t number;

    strlist_split(&numbers, settings->numbers, ",");
    trial->count = settings->count ? settings->count : visible;
    if (visible == 0 || visible < numbers.count || visible < trial->count)
        return fail(err, ENODEV, "CUDA sees only %zu of the GPUs", visible);
    trial->gpus = xcalloc(trial->count, sizeof *trial->gpus);
    for (size_t i = 0; i < trial->count; i++) {
        size_t ordinal = (settings->first + i) % visible;
        struct gpu *gpu = &trial->gpus[i];

        gpu_open(gpu, (int)ordinal);
        if (ordinal < numbers.count && parse_number(numbers.items[ordinal], UINT16_MAX, &number))
            gpu->number = (unsigned)number;
        gpu->most_room = settings->memory;
        sensors_attach(gpu);
    }
    for (size_t i = 0; i < trial->count; i++)
        describe_gpu(trial, &trial->gpus[i]);

    const struct gpu *culprit = first_at_fault(trial);
    return culprit ? fail(err, EIO, "GPU %u: %s", culprit->number, culprit->fault.text) : 0;
}

static int start(char **words, struct trial *trial, struct error *err)
{
    double began = clock_now();

    if (settings_read(words, &trial->settings, err) < 0)
        return -1;
    setenv("NVIDIA_TF32_OVERRIDE", "0", 1); /* fp32 is to be fp32 */
    sensors_start(trial->settings.nvml);
    if (cuda_start(trial->settings.cuda, err) < 0)
        return -1;
    trial->driver_seconds = clock_now() - began;
    return open_gpus(trial, err);
}

int main(int, char **argv)
{
    struct trial trial = {};
    struct error err;

    setvbuf(stdout, nullptr, _IOLBF, 0);
    record_begin("start");
    record_end();
    if (start(argv + 1, &trial, &err) < 0) {
        record_begin("error");
        record_text("reason", err.text);
        record_end();
    } else {
        for_each_test(&trial, announce);
        for_each_test(&trial, run);
    }
    record_begin("done");
    record_end();
    _exit(
        EXIT_SUCCESS); /* the libraries' handlers would wait for ranks and GPUs that have failed */
}
