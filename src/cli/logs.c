#include <stdio.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/selection.h"
#include "store/log.h"

struct printer {
    bool shows_times;
    bool is_within_line[3]; /* by stream */
    FILE *last;
};

static void print_time(struct timespec time, FILE *out)
{
    char text[32];
    struct tm parts;

    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&time.tv_sec, &parts));
    fprintf(out, "%s.%09ldZ ", text, time.tv_nsec);
}

/* Where both streams go to one place, they keep their order. */
static bool print_record(void *context, const struct log_record *record)
{
    struct printer *printer = context;
    FILE *out = !record ? nullptr : record->stream == STDERR_FILENO ? stderr : stdout;

    if (printer->last && printer->last != out && fflush(printer->last) != 0)
        return false;
    if (!(printer->last = out) || record->size == 0)
        return true;
    if (printer->shows_times && !printer->is_within_line[record->stream])
        print_time(record->time, out);
    printer->is_within_line[record->stream] = record->text[record->size - 1] != '\n';
    return fwrite(record->text, record->size, 1, out) == 1;
}

static int print_log(const struct arguments *args, struct error *err)
{
    static char buffer[1 << 16];
    const char *tail = option_value(args, "tail");
    struct printer printer = {option_is_set(args, "timestamps")};
    uint64_t lines = SIZE_MAX;
    AUTO(selection) selection = {};

    if (tail && !is_one_of(tail, "all -1") && !parse_number(tail, INT64_MAX, &lines))
        return fail_usage(err, "--tail %s: expected a number of lines, or all", tail);
    if (selection_open(&selection, args, false, err) < 0 || selection.count == 0)
        return selection.status ? selection.status : -1;
    setvbuf(stderr, buffer, _IOFBF, sizeof buffer);
    return log_read(
        &selection.items->container,
        &(struct log_reading){lines, option_is_set(args, "follow"), print_record, &printer}, err);
}

const struct command logs_command = {
    .usage = "CONTAINER",
    .description = "It has what the container printed while it was detached: at least the last\n"
                   "32 MiB of log, and at most 64, unless 'run --log-opt' said otherwise.\n",
    .examples = "gpubox logs -f --tail 20 train\n",
    .options =
        (const struct option_spec[]){
            {"follow", 'f', nullptr, "Go on until the container ends"},
            {"tail", 'n', "LINES", "Start so many lines from the end"},
            {"timestamps", 't', nullptr, "Put the time before each line"},
            {"since", 0, "TIME", "use --timestamps, or --tail", .refused = true},
            {"until", 0, "TIME", "use --timestamps", .refused = true},
            {},
        },
    .min_operands = 1,
    .max_operands = 1,
    .run = print_log,
};
