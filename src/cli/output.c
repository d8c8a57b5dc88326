#include "cli/output.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

void print_notice(const char *format, ...)
{
    char message[4096];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fflush(stdout);
    fprintf(stderr, "gpubox: %s\n", make_printable(message));
}

void print_json(json_object *object)
{
    puts(json_pretty(object));
}

void print_table(const struct strlist *cells, size_t columns)
{
    autofree size_t *widths = xcalloc(columns, sizeof *widths);

    for (size_t i = 0; i < cells->count; i++)
        if (strlen(cells->items[i]) > widths[i % columns])
            widths[i % columns] = strlen(cells->items[i]);
    for (size_t i = 0; i < cells->count; i++) {
        autofree char *cell = make_printable(xstrdup(cells->items[i]));
        if (i % columns == columns - 1)
            puts(cell);
        else
            printf("%-*s   ", (int)widths[i % columns], cell);
    }
}

bool is_live_terminal(int fd)
{
    return isatty(fd) && !equal(getenv("TERM"), "dumb");
}

bool wants_colour(int fd)
{
    return is_live_terminal(fd) && is_empty(getenv("NO_COLOR"));
}
