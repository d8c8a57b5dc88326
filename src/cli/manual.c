/* Prints a man page from the descriptions that --help is made of. */
#include <ctype.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/table.h"

/* No line of it is taken for a request, and no hyphen for a dash. */
static void print_text(const char *text)
{
    for (const char *c = text; *c; c++) {
        bool starts_line = c == text || c[-1] == '\n';

        if (starts_line && *c == '\n')
            fputs(".PP", stdout);
        if (starts_line && *c == '.')
            fputs("\\&", stdout);
        if (*c == '\\' || *c == '-' || *c == '\'')
            fputs(*c == '\\' ? "\\e" : *c == '-' ? "\\-" : "\\(aq", stdout);
        else
            putchar(*c);
    }
}

static void print_line(const char *text)
{
    print_text(text);
    putchar('\n');
}

static char *page_name(const struct entry *entry)
{
    char *name = xasprintf("gpubox%s%s", entry ? "-" : "", entry ? entry->name : "");

    if (strchr(name, ' '))
        *strchr(name, ' ') = '-';
    return name;
}

static void print_head(const struct entry *entry, const char *summary, const char *usage)
{
    autofree char *name = page_name(entry);

    fputs(".TH ", stdout);
    for (const char *c = name; *c; c++)
        putchar(toupper(*c));
    puts(" 1 " GPUBOX_DATE " \"gpubox " GPUBOX_VERSION "\"\n.SH NAME");
    print_text(name);
    fputs(" \\- ", stdout);
    print_line(summary);
    puts(".SH SYNOPSIS");
    print_line(usage);
}

static void print_option(const struct option_spec *spec)
{
    puts(".TP");
    if (spec->letter)
        printf("\\fB\\-%c\\fR, ", spec->letter);
    fputs("\\fB\\-\\-", stdout);
    print_text(spec->name);
    fputs(spec->value ? " \\fI" : "", stdout);
    print_text(spec->value ? spec->value : "");
    puts("\\fR");
    print_line(spec->help);
}

static void print_examples(const char *examples)
{
    puts(".SH EXAMPLES\n.EX");
    print_text(examples);
    puts(".EE");
}

static void print_main_page()
{
    print_head(nullptr, GPUBOX_SUMMARY, GPUBOX_USAGE);
    puts(".SH COMMANDS");
    for (const struct entry *entry = entries; entry->summary; entry++) {
        autofree char *name = entry->name ? page_name(entry) : nullptr;

        fputs(name ? ".TP\n.BR " : ".SS ", stdout);
        print_text(name ? name : "");
        fputs(name ? " (1)\n" : "", stdout);
        print_line(entry->summary);
    }
    puts(".SH ENVIRONMENT\n"
         ".TP\n.B GPUBOX_STORE\nWhere images, containers and volumes are kept; by default\n"
         ".IR \\(ti/.local/share/gpubox .\n"
         ".TP\n.B GPUBOX_SHARED_STORE\nWhere the images for all users are; by default\n"
         ".IR /var/lib/gpubox\\-shared .\n"
         ".TP\n.B GPUBOX_SYSROOT\nAs \\fB\\-\\-sysroot\\fR: a recorded or made\\-up machine, in "
         "place "
         "of this one.");
    print_examples(GPUBOX_EXAMPLES);
}

void print_manual(const struct entry *entry)
{
    if (!entry)
        return print_main_page();

    const struct command *command = entry->command;
    autofree char *usage = format_usage(entry);
    print_head(entry, entry->summary, usage);
    if (command->description) {
        puts(".SH DESCRIPTION");
        print_text(command->description);
    }
    if (command->options)
        puts(".SH OPTIONS");
    for (const struct option_spec *spec = command->options; spec && spec->name; spec++)
        if (!spec->refused)
            print_option(spec);
    print_examples(command->examples);
    puts(".SH SEE ALSO\n.BR gpubox (1)");
}
