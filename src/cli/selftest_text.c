#include "cli/selftest_text.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/findings.h"
#include "cli/output.h"
#include "selftest/number.h"

#define INDENT "         "

static const struct {
    const char *key, *title;
    bool is_flag;
} facts[] = {
    {"uuid", "UUID"},
    {"cuda", "The driver's CUDA version"},
    {"totalGlobalMem", "Memory, bytes"},
    {"cores", "CUDA cores"},
#define FACT(first, count, key, title) {key, title},
#define FLAG(attribute, key, title) {key, title, true},
#include "selftest/facts.def"
    {"peers", "Peer access to GPUs"},
};

/* The worker's text comes from an image's libraries, so it must not drive the terminal. */
PRINTF_LIKE(1) static void print_line(const char *format, ...)
{
    char line[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    for (size_t length = strlen(line); length > 0 && line[length - 1] == ' '; length--)
        line[length - 1] = '\0';
    puts(make_printable(line));
}

static const char *text_in(json_object *object, const char *key)
{
    return json_get_string(object, key) ? json_get_string(object, key) : "";
}

/* With three or four digits, in the unit that suits it. */
static struct label format_quantity(double value, const char *unit)
{
    static const struct {
        const char *unit, *shown;
        double from, scale;
    } scales[] = {
        {"s", "s", 1, 1},
        {"s", "ms", 1e-3, 1e-3},
        {"s", "us", 0, 1e-6},
        {"B", "GB", 1e9, 1e9},
        {"B", "MB", 0, 1e6},
        {"B/s", "GB/s", 0, 1e9},
        {"share", "%", 0, 1e-2},
        {"FLOP/s", "TFLOP/s", 1e12, 1e12},
        {"FLOP/s", "GFLOP/s", 0, 1e9},
    };
    bool is_count = is_one_of(unit, "C share") || !*unit;
    struct label label;

    for (size_t i = 0; i < LENGTH(scales); i++) {
        if (equal(scales[i].unit, unit) && value >= scales[i].from) {
            value /= scales[i].scale;
            unit = scales[i].shown;
            break;
        }
    }
    snprintf(label.text, sizeof label.text, "%.*f %s",
             is_count || value >= 99.95 ? 0
             : value >= 9.995           ? 1
                                        : 2,
             value, unit);
    return label;
}

static void print_figure(json_object *figure, bool names_gpu)
{
    double value = number_of(figure, "value"), rated = number_of(figure, "rated");
    const char *unit = text_in(figure, "unit"), *detail = text_in(figure, "detail");
    autofree char *title =
        names_gpu ? xasprintf("GPU %g: %s", number_of(figure, "gpu"), text_in(figure, "title"))
                  : xstrdup(text_in(figure, "title"));
    AUTO(buffer) remark = {};

    if (!isnan(rated))
        buffer_printf(&remark, "%3.0f%% of %s (%s)%s", 100 * value / rated,
                      format_quantity(rated, unit).text, text_in(figure, "basis"),
                      *detail ? "; " : "");
    buffer_printf(&remark, "%s", detail);
    print_line(INDENT "  %-*s %-13s %s", names_gpu ? 33 : 26, title,
               isnan(value) ? "skipped" : format_quantity(value, unit).text, remark.data);
    if (json_get_flag(figure, "low"))
        print_line(INDENT "    Likely cause: %s", text_in(figure, "cause"));
}

static void print_facts(json_object *gpu)
{
    for (size_t i = 0; i < LENGTH(facts); i++) {
        json_object *value = json_object_object_get(gpu, facts[i].key);
        AUTO(buffer) list = {};

        for (size_t j = 0; j < json_length(value); j++)
            buffer_printf(&list, "%s%d", j > 0 ? ", " : "",
                          json_object_get_int(json_object_array_get_idx(value, j)));
        print_line(INDENT "  %-52s%s", facts[i].title,
                   !value             ? "unknown"
                   : facts[i].is_flag ? (json_object_get_int(value) ? "yes" : "no")
                   : json_object_is_type(value, json_type_array) ? (list.size ? list.data : "none")
                                                                 : json_object_get_string(value));
    }
}

static void print_way(json_object *row, const char *key)
{
    json_object *way = json_get(row, key, json_type_object);

    printf("  %8.2f %7.2f %7.2f %7.0f", number_of(way, "time") * 1e6, number_of(way, "algbw") / 1e9,
           number_of(way, "busbw") / 1e9, number_of(way, "wrong"));
}

/* Scripts that read nccl-tests' table can read this one. */
static void print_rows(json_object *rows)
{
    printf("#%48s%-34s%s\n", "", "          out-of-place", "            in-place");
    printf("#%11s  %12s  %6s  %6s  %4s", "size", "count", "type", "redop", "root");
    for (int i = 0; i < 2; i++)
        printf("  %8s %7s %7s %7s", "time", "algbw", "busbw", "#wrong");
    printf("\n#%11s  %12s%22s  %8s %7s %7s %7s  %8s %7s %7s\n", "(B)", "(elements)", "", "(us)",
           "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)", "(GB/s)");
    for (size_t i = 0; i < json_length(rows); i++) {
        json_object *row = json_object_array_get_idx(rows, i);

        printf("%12.0f  %12.0f  %6s  %6s  %4d", number_of(row, "size"), number_of(row, "count"),
               "float", "sum", -1);
        print_way(row, "outOfPlace");
        print_way(row, "inPlace");
        putchar('\n');
    }
}

static void print_transport(json_object *test)
{
    AUTO(strlist) ways = {};

    json_get_strings(test, "transports", &ways);

    autofree char *list = strlist_join(&ways, ", ");
    if (ways.count > 0)
        print_line(INDENT "  Transport: %s; GPUDirect P2P: %s; GPUDirect RDMA: %s", list,
                   strlist_contains(&ways, "P2P") ? "yes" : "no",
                   json_get_flag(test, "gpuDirectRdma") ? "yes" : "no");
    else
        print_line(INDENT "  Transport: %s",
                   number_of(test, "ranks") == 1
                       ? "none, as there is one rank"
                       : "unknown, as NCCL_DEBUG_FILE or NCCL_DEBUG_SUBSYS keeps it from the log");
}

static void print_heading(struct display *display, const struct results *results, json_object *gpu)
{
    if (display->has_begun && gpu == display->gpu)
        return;
    if (display->has_begun)
        putchar('\n');
    if (gpu)
        print_line("%sGPU %g: %s at %s", display->place, number_of(gpu, "gpu"),
                   text_in(gpu, "name"), text_in(gpu, "address"));
    else
        print_line("%sAll %zu GPUs", display->place, json_length(results->gpus));
    display->has_begun = true;
    display->gpu = gpu;
}

static void print_title(json_object *test, json_object *gpu)
{
    const char *status = text_in(test, "status"), *part = text_in(test, "part");

    print_mark(status,
               equal(status, "passed")   ? SEVERITY_INFO
               : equal(status, "failed") ? SEVERITY_ERROR
                                         : SEVERITY_WARNING,
               strlen(INDENT));
    if (*text_in(test, "reason"))
        print_line("%s: %s", part, text_in(test, "reason"));
    else if (equal(part, "device"))
        print_line(
            "%s: compute capability %g.%g, %g multiprocessors, %s, CUDA %s", part,
            number_of(gpu, "major"), number_of(gpu, "minor"), number_of(gpu, "multiProcessorCount"),
            format_quantity(number_of(gpu, "totalGlobalMem"), "B").text, text_in(gpu, "cuda"));
    else
        print_line("%s", part);
}

void print_test(struct display *display, const struct results *results, json_object *test)
{
    json_object *figures = json_get(test, "figures", json_type_array);
    json_object *rows = json_get(test, "rows", json_type_array);
    json_object *gpu = json_length(results->gpus) == 1 ? json_object_array_get_idx(results->gpus, 0)
                                                       : results_gpu(results, test);
    const char *part = text_in(test, "part");
    bool in_full = strlist_contains(display->named, part);
    bool has_failed = equal(text_in(test, "status"), "failed");
    AUTO(strlist) notes = {};

    print_heading(display, results, gpu);
    print_title(test, gpu);
    for (size_t i = 0; i < json_length(figures); i++)
        print_figure(json_object_array_get_idx(figures, i), !gpu && !rows);
    if (json_length(rows) > 0)
        print_transport(test);
    json_get_strings(test, "notes", &notes);
    for (size_t i = 0; i < notes.count; i++)
        print_line(INDENT "  %s", notes.items[i]);
    if (json_length(rows) > 0 && (in_full || has_failed))
        print_rows(rows);
    if (in_full && equal(part, "device")) {
        print_facts(gpu);
        print_line(INDENT "  Result = %s",
                   equal(text_in(test, "status"), "passed") ? "PASS" : "FAIL");
    }
    fflush(stdout);
}

void print_summary(const struct results *results, double seconds)
{
    printf("\n%zu passed, %zu slow, %zu failed, %zu skipped, in %.1f s\n",
           results_count(results, "passed"), results_count(results, "slow"),
           results_count(results, "failed"), results_count(results, "skipped"), seconds);
}

void print_burn_progress(json_object *record, double seconds)
{
    static const char *const readings[][2] = {
        {"celsius", "C"}, {"watts", "W"}, {"megahertz", "MHz"}};
    AUTO(buffer) line = {};

    buffer_printf(&line, "GPU %g has burnt %.0f of %.0f s", number_of(record, "gpu"),
                  number_of(record, "elapsed"), seconds);
    for (size_t i = 0; i < LENGTH(readings); i++)
        if (!isnan(number_of(record, readings[i][0])))
            buffer_printf(&line, ", %.0f %s", number_of(record, readings[i][0]), readings[i][1]);
    print_notice("%s", line.data);
}
