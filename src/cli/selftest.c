#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/findings.h"
#include "cli/option_readers.h"
#include "cli/output.h"
#include "cli/selftest_text.h"
#include "cli/times.h"
#include "doctor/host_rules.h"
#include "selftest/command.h"
#include "selftest/number.h"
#include "selftest/protocol.h"
#include "selftest/session.h"

constexpr double LONGEST_SECONDS = 14 * 24 * 3600;
constexpr uint64_t LARGEST_MESSAGE = UINT64_C(1) << 40;
constexpr uint64_t LARGEST_FACTOR = 1 << 20;
constexpr uint64_t MOST_ROUNDS = 1000000;
constexpr double PROGRESS_SECONDS = 10;

struct selftest {
    struct selftest_request request;
    bool prints_json;
    bool is_quiet; /* a rank that would only repeat what rank 0 prints */
    struct strlist named;
    struct display display;
    double last_progress[MAX_GPUS];
    struct exam exam;
    struct results results;
};

static void selftest_clear(struct selftest *selftest)
{
    strlist_clear(&selftest->request.parts);
    strlist_clear(&selftest->named);
    results_clear(&selftest->results);
    exam_clear(&selftest->exam);
}

/* Each of these leaves the default alone unless the option is given. */

static int read_duration(const struct arguments *args, const char *name, double *seconds,
                         struct error *err)
{
    const char *text = option_value(args, name);

    *seconds = text ? parse_duration(text) : *seconds;
    if (!(*seconds > 0 && *seconds <= LONGEST_SECONDS))
        return fail_usage(err, "--%s %s: expected a time such as 30s, 10m or 1h30m, up to 336h",
                          name, text);
    return 0;
}

static int read_bytes(const struct arguments *args, const char *name, uint64_t *bytes,
                      struct error *err)
{
    const char *text = option_value(args, name);

    if (text && (!parse_size(text, bytes) || *bytes < sizeof(float) || *bytes > LARGEST_MESSAGE))
        return fail_usage(err, "--%s %s: expected a size such as 8, 64K or 1G, from 4 to 1T", name,
                          text);
    return 0;
}

/* The ranks of a job are there for the all-reduce. */
static int read_parts(const struct arguments *args, struct selftest *selftest, struct error *err)
{
    struct selftest_request *request = &selftest->request;

    for (size_t i = 0; i < args->operands.count; i++)
        strlist_split(&selftest->named, args->operands.items[i], ",");
    for (size_t i = 0; i < selftest->named.count; i++)
        if (!is_one_of(lower_case(selftest->named.items[i]), DEFAULT_PARTS " burn"))
            return fail_usage(err, "'%s' is not a part; they are: " DEFAULT_PARTS " burn",
                              selftest->named.items[i]);
    if (selftest->named.count == 0 && request->job.size > 1)
        strlist_add(&selftest->named, "allreduce");
    strlist_extend(&request->parts, &selftest->named);
    if (request->parts.count == 0)
        strlist_split(&request->parts, DEFAULT_PARTS, " ");
    if (option_value(args, "burn"))
        strlist_add(&request->parts, "burn");
    selftest->is_quiet = request->job.rank > 0 && request->parts.count == 1 &&
                         equal(request->parts.items[0], "allreduce");
    return 0;
}

static int read_request(const struct arguments *args, struct selftest *selftest, struct error *err)
{
    struct selftest_request *request = &selftest->request;

    *request = (struct selftest_request){
        chosen_sysroot(),
        option_value(args, "gpus"),
        option_value(args, "image"),
        .job = job_read(),
        .shares = option_is_set(args, "share"),
        .is_plain = option_is_set(args, "plain"),
        .burn_seconds = 60,
        .timeout_seconds = 60,
        .least_bytes = 8,
        .most_bytes = 256 << 20,
        .factor = 2,
        .rounds = 20,
    };
    if (read_parts(args, selftest, err) < 0 ||
        read_duration(args, "burn", &request->burn_seconds, err) < 0 ||
        read_duration(args, "timeout", &request->timeout_seconds, err) < 0 ||
        read_bytes(args, "memory", &request->memory_bytes, err) < 0 ||
        read_bytes(args, "minbytes", &request->least_bytes, err) < 0 ||
        read_bytes(args, "maxbytes", &request->most_bytes, err) < 0 ||
        read_count(args, "stepfactor", 2, LARGEST_FACTOR, &request->factor, err) < 0 ||
        read_count(args, "iters", 1, MOST_ROUNDS, &request->rounds, err) < 0 ||
        read_count(args, "ngpus", 1, MAX_GPUS, &request->gpu_count, err) < 0)
        return -1;
    if (request->least_bytes > request->most_bytes)
        return fail_usage(err, "--minbytes is more than --maxbytes, which is 256M unless given");
    return 0;
}

static void show_test(const struct results *results, json_object *test, void *context)
{
    struct selftest *selftest = context;
    const char *reason = json_get_string(test, "reason");

    if (selftest->is_quiet && reason)
        print_notice("%s%s", selftest->display.place, reason);
    if (!selftest->is_quiet && !selftest->prints_json)
        print_test(&selftest->display, results, test);
}

static void show_burn(json_object *record, void *context)
{
    struct selftest *selftest = context;
    double *last = &selftest->last_progress[(uint64_t)json_get_int(record, "gpu", 0) % MAX_GPUS];

    if (number_of(record, "elapsed") >= *last + PROGRESS_SECONDS) {
        *last += PROGRESS_SECONDS;
        print_burn_progress(record, selftest->request.burn_seconds);
    }
}

/* NCCL always logs, so that we learn its transports. The user sees as much as they asked for. */
static void show_library(const char *line, bool is_nccl, void *)
{
    const char *level = getenv("NCCL_DEBUG") ? getenv("NCCL_DEBUG") : "";
    autofree char *copy = make_printable(xstrdup(line));

    if (!is_nccl || strcasecmp(level, "INFO") == 0 || strcasecmp(level, "TRACE") == 0 ||
        (strcasecmp(level, "WARN") == 0 && strstr(line, " NCCL WARN ")))
        fprintf(stderr, "%s\n", copy);
}

static void name_place(struct selftest *selftest)
{
    const struct job *job = &selftest->request.job;
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof host - 1);
    selftest->display = (struct display){
        &selftest->named,
        job->size > 1 ? say(&selftest->exam, "Rank %u on %s: ", job->rank, host) : ""};
}

/* Sets `blames_host` if no test could run, and the doctor may know why. */
static int run_tests(struct selftest *selftest, bool *blames_host, struct error *err)
{
    struct results *results = &selftest->results;
    AUTO(strlist) command = {};

    if (selftest->exam.is_stuck)
        error_set(err, ENODEV, "the driver does not answer");
    if (selftest->exam.is_stuck || worker_command(&selftest->request, &command, err) < 0) {
        *blames_host = err->code == ENODEV;
        results_break_off(results, err->text);
        return *blames_host ? 0 : -1;
    }
    if (session_run(&command, selftest->request.timeout_seconds, results, err) < 0) {
        if (selftest->request.image && err->code == ENOEXEC)
            error_append(err, " in %s, which needs glibc 2.27 or later", selftest->request.image);
        return -1;
    }
    *blames_host = results->error && results->is_done;
    return 0;
}

static void print_description(struct selftest *selftest, double seconds)
{
    const struct results *results = &selftest->results;
    autojson json_object *all = json_object_new_object();

    json_set_string(all, "verdict", results_verdict(results));
    json_set_string(all, "error", results->error);
    set_number(all, "seconds", seconds);
    json_set_int(all, "rank", selftest->request.job.rank);
    json_object_object_add(all, "gpus", json_object_get(results->gpus));
    json_object_object_add(all, "tests", json_object_get(results->tests));
    json_object_object_add(all, "findings", report_to_json(&selftest->exam.report));
    print_json(all);
}

static int test_gpus(const struct arguments *args, struct error *err)
{
    AUTO(selftest) selftest = {.prints_json = option_is_set(args, "json")};
    struct results *results = &selftest.results;
    double start = clock_now();
    bool blames_host = false;

    if (read_request(args, &selftest, err) < 0 ||
        exam_begin(&selftest.exam, chosen_sysroot(), false, err) < 0)
        return -1;
    name_place(&selftest);
    results_begin(results, &selftest.exam,
                  (struct listener){show_test, show_burn, show_library, &selftest});
    if (run_tests(&selftest, &blames_host, err) < 0)
        return -1;
    if (results->error)
        print_notice("%s%s", selftest.display.place, results->error);
    if (blames_host)
        examine_host(&selftest.exam, CUDA_LAYER);

    if (selftest.prints_json && (!selftest.is_quiet || results->error))
        print_description(&selftest, clock_now() - start);
    else if (blames_host)
        print_findings(&selftest.exam.report);
    else if (selftest.display.has_begun)
        print_summary(results, clock_now() - start);
    return !is_one_of(results_verdict(results), "passed slow");
}

const struct command selftest_command = {
    .usage = "[PART...]",
    .description =
        "The parts are device, context, bandwidth, streams, matmul, memory and allreduce;\n"
        "under mpirun or srun the default is allreduce alone. Each checks its results, and\n"
        "sets its figures beside what the hardware should give. It needs no CUDA toolkit,\n"
        "and skips a GPU that somebody is using. The exit status is 1 for a wrong result\n"
        "or a hang, and if no part that uses a GPU could run.\n",
    .examples = "gpubox selftest\n"
                "gpubox selftest bandwidth --gpus device=0,1 --json\n"
                "gpubox selftest --image pytorch/pytorch --burn 10m\n"
                "srun -N 2 --ntasks-per-node 8 --gpus-per-node 8 gpubox selftest -e 1G\n",
    .options =
        (const struct option_spec[]){
            {"gpus", 0, "WHICH", "all (the default), a count, or device=0,1, as for run"},
            {"image", 0, "IMAGE", "Test inside this image, with its cuBLAS and NCCL"},
            {"burn", 0, "TIME", "Then keep the GPUs at full load for 30s, 10m or so"},
            {"share", 0, nullptr,
             "Also test GPUs that are in use, in a quarter of their free memory"},
            {"memory", 0, "SIZE", "Keep the tests' data within so much of each GPU's memory"},
            {"plain", 0, nullptr, "Multiply with gpubox's own kernels, even where there is cuBLAS"},
            {"timeout", 0, "TIME", "Count so long without progress as a hang (60s)"},
            {"minbytes", 'b', "SIZE", "The all-reduce's first size (8)"},
            {"maxbytes", 'e', "SIZE", "Its last size (256M)"},
            {"stepfactor", 'f', "N", "The factor between its sizes (2)"},
            {"iters", 'n', "N", "Its rounds at each size (20)"},
            {"ngpus", 'g', "N", "The GPUs that this process takes (all; for a rank, 1)"},
            JSON_OPTION,
            {},
        },
    .max_operands = ANY_NUMBER,
    .run = test_gpus,
};
