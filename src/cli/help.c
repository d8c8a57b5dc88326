/* Prints a command's --help from its description. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/command.h"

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

void print_command_help(const char *name, const char *summary, const struct command *command)
{
    printf("Usage: gpubox %s%s%s%s\n\n%s.\n", name, command->options ? " [OPTIONS]" : "",
           command->usage ? " " : "", command->usage ? command->usage : "", summary);
    if (command->description)
        printf("\n%s", command->description);
    if (command->options)
        puts("\nOptions:");
    for (const struct option_spec *spec = command->options; spec && spec->name; spec++)
        if (!spec->refused)
            print_option(spec);

    autofree char *examples = xstrdup(command->examples);
    puts("\nExamples:");
    for (char *rest = examples, *line; (line = next_line(&rest));)
        printf("  %s\n", line);
}
