#include "cli/findings.h"

#include <ctype.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/output.h"

void print_mark(const char *word, enum severity severity, int width)
{
    static const int colours[] = {
        [SEVERITY_INFO] = 32, [SEVERITY_WARNING] = 33, [SEVERITY_ERROR] = 31};

    if (wants_colour(STDOUT_FILENO))
        printf("\033[1;%dm%-*s\033[0m", colours[severity], width, word);
    else
        printf("%-*s", width, word);
}

static void print_lines(const char *label, const struct buffer *lines)
{
    autofree char *copy = make_printable(xstrdup(lines->size ? lines->data : ""));

    for (char *rest = copy, *line; (line = next_line(&rest)); label = "")
        printf("  %-10s%s\n", label, line);
}

void print_findings(const struct report *report)
{
    for (int severity = SEVERITY_ERROR; severity >= SEVERITY_INFO; severity--) {
        for (size_t i = 0; i < report->count; i++) {
            const struct finding *finding = &report->findings[i];
            if ((int)finding->severity != severity)
                continue;
            putchar('\n');
            print_mark(severity_name(finding->severity), finding->severity, 0);
            printf(": %s [%s]\n", make_printable(finding->summary), finding->id);
            print_lines("Evidence:", &finding->evidence);
            print_lines("Fix:", &finding->fix);
        }
    }
}

void print_finding_briefly(const struct finding *finding)
{
    autofree char *copy = make_printable(xstrdup(finding->fix.size ? finding->fix.data : ""));
    char *summary = make_printable(finding->summary);
    const char *joint = "; to fix it: ";

    if (islower((unsigned char)summary[1]) || summary[1] == ' ')
        *summary = (char)tolower((unsigned char)*summary);
    fputs(summary, stdout);
    for (char *rest = copy, *line; (line = next_line(&rest)); joint = ", then ")
        printf(*line == '#' ? "%s%s" : "%s'%s'", after_prefix(line, "# or ") ? "; " : joint,
               line + strspn(line, "# "));
    putchar('\n');
}
