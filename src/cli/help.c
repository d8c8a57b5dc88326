/* Prints --help, from the table of commands and their descriptions. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/table.h"

constexpr int HELP_COLUMN = 30;
constexpr int LINE_WIDTH = 100;

/* Prints words from HELP_COLUMN on, given that `column` characters stand on the line already. */
static void print_wrapped(const char *text, int column)
{
    AUTO(strlist) words = {};

    strlist_split(&words, text, " ");
    for (size_t i = 0; i < words.count; i++) {
        if (column + (int)strlen(words.items[i]) >= LINE_WIDTH ||
            (i == 0 && column >= HELP_COLUMN - 1)) {
            putchar('\n');
            column = 0;
        }
        column +=
            printf("%*s%s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", words.items[i]);
    }
    putchar('\n');
}

static void print_option(const struct option_spec *spec)
{
    int column = spec->letter ? printf("  -%c, ", spec->letter) : printf("      ");

    column +=
        printf("--%s%s%s", spec->name, spec->value ? " " : "", spec->value ? spec->value : "");
    print_wrapped(spec->help, column);
}

static void print_examples(const char *lines, FILE *out)
{
    autofree char *examples = xstrdup(lines);

    fputs("\nExamples:\n", out);
    for (char *rest = examples, *line; (line = next_line(&rest));)
        fprintf(out, "  %s\n", line);
}

void print_overview(FILE *out)
{
    fputs("Usage: " GPUBOX_USAGE "\n\n" GPUBOX_SUMMARY ".\n", out);
    for (const struct entry *entry = entries; entry->summary; entry++) {
        if (entry->name)
            fprintf(out, "  %-16s%s\n", entry->name, entry->summary);
        else
            fprintf(out, "\n%s:\n", entry->summary);
    }
    print_examples(GPUBOX_EXAMPLES, out);
    fputs("\n'gpubox COMMAND --help' describes a command.\n", out);
}

char *format_usage(const struct entry *entry)
{
    const struct command *command = entry->command;

    return xasprintf("gpubox %s%s%s%s", entry->name, command->options ? " [OPTIONS]" : "",
                     command->usage ? " " : "", command->usage ? command->usage : "");
}

void print_command_help(const struct entry *entry)
{
    const struct command *command = entry->command;
    autofree char *usage = format_usage(entry);

    printf("Usage: %s\n\n%s.\n", usage, entry->summary);
    if (command->description)
        printf("\n%s", command->description);
    if (command->options)
        puts("\nOptions:");
    for (const struct option_spec *spec = command->options; spec && spec->name; spec++)
        if (!spec->refused)
            print_option(spec);
    print_examples(command->examples, stdout);
}
