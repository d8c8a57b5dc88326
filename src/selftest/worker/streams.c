/* How well copies and kernels overlap, and how soon a kernel starts. */
#include <math.h>

#include "base/clock.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/record.h"

constexpr uint64_t COPY_SIZE = 32 * MEBIBYTE;
constexpr uint64_t KERNEL_SIZE = 512 * MEBIBYTE;
constexpr int MOST_KERNELS = 64;
constexpr int LAUNCHES = 100;
constexpr int LAUNCH_BATCHES = 5;

/* Three jobs that take about as long as each other, with a stream each. */
struct jobs {
    struct gpu *gpu;
    uint64_t copy_size, kernel_size;
    uint64_t uploaded, downloaded, computed;
    void *host_source, *host_target;
    struct pattern result;
    int kernel_count;
};

static void upload(void *context)
{
    struct jobs *jobs = context;

    CUDA(jobs->gpu, cuMemcpyHtoDAsync, jobs->uploaded, jobs->host_source, jobs->copy_size,
         jobs->gpu->streams[0]);
}

static void download(void *context)
{
    struct jobs *jobs = context;

    CUDA(jobs->gpu, cuMemcpyDtoHAsync, jobs->host_target, jobs->downloaded, jobs->copy_size,
         jobs->gpu->streams[1]);
}

static void compute(void *context)
{
    struct jobs *jobs = context;

    for (int i = 0; i < jobs->kernel_count; i++)
        pattern_fill(jobs->gpu, jobs->gpu->streams[2], jobs->computed, jobs->kernel_size,
                     jobs->result);
}

static void do_all(void *context)
{
    upload(context);
    download(context);
    compute(context);
}

/* On data that the runs before have not left behind. */
static double time_together(struct jobs *jobs)
{
    struct pattern up = new_pattern(), down = new_pattern();
    struct gpu *gpu = jobs->gpu;

    jobs->result = new_pattern();
    pattern_fill(gpu, nullptr, jobs->downloaded, jobs->copy_size, up);
    gpu_read(gpu, jobs->host_source, jobs->downloaded, jobs->copy_size);
    pattern_fill(gpu, nullptr, jobs->downloaded, jobs->copy_size, down);

    double seconds = gpu_time(gpu, do_all, jobs);
    pattern_check(gpu, jobs->uploaded, jobs->copy_size, up, "a copy from the host beside a kernel");
    pattern_check_host(gpu, jobs->host_target, jobs->copy_size, down,
                       "a copy to the host beside a kernel");
    pattern_check(gpu, jobs->computed, jobs->kernel_size, jobs->result, "a kernel beside copies");
    return seconds;
}

static void test_overlap(struct gpu *gpu)
{
    struct jobs jobs = {gpu, gpu_portion(gpu, COPY_SIZE, 8), gpu_portion(gpu, KERNEL_SIZE, 2),
                        .result = new_pattern(), .kernel_count = 1};

    jobs.uploaded = gpu_allocate(gpu, jobs.copy_size);
    jobs.downloaded = gpu_allocate(gpu, jobs.copy_size);
    jobs.computed = gpu_allocate(gpu, jobs.kernel_size);
    jobs.host_source = gpu_allocate_pinned(gpu, jobs.copy_size);
    jobs.host_target = gpu_allocate_pinned(gpu, jobs.copy_size);
    pattern_fill(gpu, nullptr, jobs.downloaded, jobs.copy_size, jobs.result);

    double down = gpu_time(gpu, download, &jobs), up = gpu_time(gpu, upload, &jobs);
    double each = gpu_time(gpu, compute, &jobs);
    while (jobs.kernel_count < MOST_KERNELS && (jobs.kernel_count + 0.5) * each < up)
        jobs.kernel_count++;

    double kernels = gpu_time(gpu, compute, &jobs), together = time_together(&jobs);
    if (!figure_begin(gpu, "overlap", (up + down + kernels) / together))
        return;
    record_number("upload", up);
    record_number("download", down);
    record_number("kernels", kernels);
    record_end();
}

static double time_launches(struct gpu *gpu, bool waits_for_each)
{
    double best = INFINITY;

    for (int batch = 0; batch < LAUNCH_BATCHES; batch++) {
        double start = clock_now();

        for (int i = 1; i <= LAUNCHES; i++) {
            gpu_launch_with(gpu, nullptr, KERNEL_NOTHING, 1, nullptr, 0);
            if (waits_for_each || i == LAUNCHES)
                CUDA(gpu, cuCtxSynchronize);
        }

        double each = (clock_now() - start) / LAUNCHES;
        best = each < best ? each : best;
    }
    return best;
}

void test_streams(const struct trial *, struct gpu *gpu)
{
    test_overlap(gpu);
    record_figure(gpu, "launch-latency", time_launches(gpu, true), nullptr);
    record_figure(gpu, "launch-interval", time_launches(gpu, false), nullptr);
}
