/* The entry point of both programs. gpubox runs the light commands itself and hands the others,
 * with the same arguments, to gpubox-tools, which is this file built with TOOLS_PROGRAM. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"

enum {
    EXIT_NOT_STARTED = 125,
    MANY_FILES = 1 << 20
};

struct entry {
    const char *name; /* NULL for the title of a section */
    const char *summary;
    const struct command *command; /* NULL if the other program has it */
};

#define HERE(name, summary) {#name, summary, &name##_command},
#define ELSEWHERE(name, summary) {#name, summary, NULL},
#define SECTION(title) {NULL, title, NULL},
#ifdef TOOLS_PROGRAM
#define COMMAND ELSEWHERE
#define TOOLS_COMMAND HERE
#define OTHER_PROGRAM "gpubox"
#else
#define COMMAND HERE
#define TOOLS_COMMAND ELSEWHERE
#define OTHER_PROGRAM "gpubox-tools"
#endif

static const struct entry entries[] = {
#include "cli/commands.def"
};

static void print_overview(FILE *out)
{
    fputs("Usage: gpubox [--sysroot DIR] COMMAND [OPTIONS] [ARGUMENTS]\n\n"
          "Run Docker images on this machine's NVIDIA GPUs, with no daemon and no root.\n",
          out);
    for (size_t i = 0; i < LENGTH(entries); i++) {
        if (entries[i].name)
            fprintf(out, "  %-12s%s\n", entries[i].name, entries[i].summary);
        else
            fprintf(out, "\n%s:\n", entries[i].summary);
    }
    fputs("\nExamples:\n"
          "  gpubox run --rm ubuntu nvidia-smi\n"
          "  gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python train.py\n\n"
          "'gpubox COMMAND --help' describes a command.\n",
          out);
}

const char *chosen_sysroot(void)
{
    const char *sysroot = getenv("GPUBOX_SYSROOT");

    return is_empty(sysroot) ? NULL : sysroot;
}

/* Were 0, 1 or 2 closed, the next file that we open would take its place and get our output. */
static void occupy_stdio(void)
{
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            abort();
}

/* We hold descriptors for each layer, and a data loader's workers pass tensors as descriptors. */
static void allow_many_files(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < MANY_FILES) {
        limit.rlim_cur = limit.rlim_max < MANY_FILES ? limit.rlim_max : MANY_FILES;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int hand_over(char **argv)
{
    struct error err;
    autofree char *program = program_companion(OTHER_PROGRAM, &err);

    if (program) {
        execv(program, argv);
        error_set_errno(&err, "cannot run %s", program);
    }
    print_notice("%s", err.text);
    return EXIT_FAILURE;
}

static int run_entry(const struct entry *entry, char **words)
{
    const struct command *command = entry->command;
    AUTO(arguments) args = {0};
    struct error err;
    int status = arguments_parse(command, words, &args, &err);

    if (status > 0) {
        print_command_help(entry->name, entry->summary, command);
        status = EXIT_SUCCESS;
    } else if (status == 0) {
        status = command->run(&args, &err);
    }
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout)))
        status = fail_errno(&err, "cannot write to stdout");
    if (status >= 0)
        return status;

    if (err.code == ERROR_USAGE)
        print_notice("%s\nSee 'gpubox %s --help'.", err.text, entry->name);
    else if (err.code != ERROR_REPORTED)
        print_notice("%s", err.text);
    if (command->runs_command)
        return EXIT_NOT_STARTED;
    return err.code == ERROR_USAGE ? EXIT_USAGE : EXIT_FAILURE;
}

/* Returns the words after the options that come before the command. */
static char **take_global_options(char **words)
{
    for (const char *value; *words; words++) {
        if (equal(*words, "--sysroot") && words[1])
            value = *++words;
        else if (!(value = after_prefix(*words, "--sysroot=")))
            break;
        setenv("GPUBOX_SYSROOT", value, 1);
    }
    return words;
}

int main(int argc, char **argv)
{
    static char help[] = "--help";

    occupy_stdio();
    allow_many_files();
    signal(SIGCHLD, SIG_DFL); /* were it ignored, no child could be waited for */

    char **words = take_global_options(argv + (argc > 0));
    if (equal(words[0], "help") && words[1]) {
        words[0] = words[1];
        words[1] = help;
    }
    if (!words[0]) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (equal(words[0], "help") || equal(words[0], "--help") || equal(words[0], "-h")) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }

    const char *name = equal(words[0], "--version") ? "version" : words[0];
    for (size_t i = 0; i < LENGTH(entries); i++)
        if (equal(entries[i].name, name))
            return entries[i].command ? run_entry(&entries[i], words + 1) : hand_over(argv);
    print_notice("unknown command '%s'\nSee 'gpubox --help'.", name);
    return EXIT_USAGE;
}
