/* The commands of commands.def, as a table. Each of the two programs has its own commands, and only
 * the names of the other's. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

struct entry {
    const char *name; /* as it is typed; null for the title of a section */
    const char *summary;
    const struct command *command; /* Null if the other program has it */
};

/* It ends with {}. */
extern const struct entry entries[];
extern const char other_program[];

/* The entry that the first word or two name, or null. `words` is moved past them. */
const struct entry *take_entry(char ***words);

#define GPUBOX_DATE "2027-01-07" /* of this version */
#define GPUBOX_USAGE "gpubox [--sysroot DIR] COMMAND [OPTIONS] [ARGUMENTS]"
#define GPUBOX_SUMMARY "Run Docker images on this machine's NVIDIA GPUs, with no daemon and no root"
#define GPUBOX_EXAMPLES                                                                            \
    "gpubox run --rm ubuntu nvidia-smi\n"                                                          \
    "gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python train.py\n"

/* help.c */
char *format_usage(const struct entry *entry);
void print_overview(FILE *out);
void print_command_help(const struct entry *entry);
/* manual.c: the same as a man page; with null, the overview. */
void print_manual(const struct entry *entry);
/* complete.c: what the last of `words` may become, each with a tab and a description if it has one.
 * They follow the name of `entry`, or with null for that, "gpubox". */
void print_completions(const struct entry *entry, char **words);
