#include "doctor/report.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

void found(struct report *report, enum severity severity, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    *array_append(report->findings, report->count) = (struct finding){
        report->id, report->layer, severity, pool_vprintf(&report->pool, format, args)};
    va_end(args);
}

static void add_line(struct buffer *lines, const char *line)
{
    buffer_printf(lines, "%s%s", lines->size ? "\n" : "", line);
}

void because(struct report *report, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add_line(&report->findings[report->count - 1].evidence,
             pool_vprintf(&report->pool, format, args));
    va_end(args);
}

void remedy(struct report *report, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *line = pool_vprintf(&report->pool, format, args);
    va_end(args);
    for (char *end = line; (end = strchr(end, '\n'));) /* a second line would be a command */
        *end = ' ';
    add_line(&report->findings[report->count - 1].fix, line);
}

void remedy_by_setup(struct report *report)
{
    report->findings[report->count - 1].setup_mends = true;
}

const char *quoted(struct report *report, const char *text)
{
    return pool_keep(&report->pool, shell_quote(text));
}

const struct finding *report_first(const struct report *report, enum severity severity,
                                   int last_layer)
{
    for (size_t i = 0; i < report->count; i++)
        if (report->findings[i].severity == severity && report->findings[i].layer <= last_layer)
            return &report->findings[i];
    return nullptr;
}

const char *severity_name(enum severity severity)
{
    return severity == SEVERITY_ERROR ? "error" : severity == SEVERITY_WARNING ? "warning" : "info";
}

json_object *report_to_json(const struct report *report)
{
    json_object *list = json_object_new_array();

    for (size_t i = 0; i < report->count; i++) {
        const struct finding *finding = &report->findings[i];
        json_object *entry = json_object_new_object();

        json_set_string(entry, "id", finding->id);
        json_set_string(entry, "severity", severity_name(finding->severity));
        json_set_string(entry, "summary", finding->summary);
        json_set_string(entry, "evidence", finding->evidence.size ? finding->evidence.data : "");
        json_set_string(entry, "fix", finding->fix.size ? finding->fix.data : "");
        json_object_array_add(list, entry);
    }
    return list;
}

void report_clear(struct report *report)
{
    for (size_t i = 0; i < report->count; i++) {
        buffer_clear(&report->findings[i].evidence);
        buffer_clear(&report->findings[i].fix);
    }
    free(report->findings);
    pool_clear(&report->pool);
    *report = (struct report){};
}
