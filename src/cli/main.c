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
#include "cli/other_names.h"
#include "cli/output.h"

constexpr int MANY_FILES = 1 << 20;

struct entry {
    const char *name; /* Null for the title of a section */
    const char *summary;
    const struct command *command; /* Null if the other program has it */
    const char *typed;             /* Null if it is the name */
};

#define HERE(name, summary, ...) {#name, summary, &name##_command, __VA_ARGS__},
#define ELSEWHERE(name, summary, ...) {#name, summary, nullptr, __VA_ARGS__},
#define SECTION(title) {nullptr, title, nullptr},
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

static const char *name_of(const struct entry *entry)
{
    return entry->typed ? entry->typed : entry->name;
}

static void print_overview(FILE *out)
{
    fputs("Usage: gpubox [--sysroot DIR] COMMAND [OPTIONS] [ARGUMENTS]\n\n"
          "Run Docker images on this machine's NVIDIA GPUs, with no daemon and no root.\n",
          out);
    for (size_t i = 0; i < LENGTH(entries); i++) {
        if (entries[i].name)
            fprintf(out, "  %-16s%s\n", name_of(&entries[i]), entries[i].summary);
        else
            fprintf(out, "\n%s:\n", entries[i].summary);
    }
    fputs("\nExamples:\n"
          "  gpubox run --rm ubuntu nvidia-smi\n"
          "  gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python train.py\n\n"
          "'gpubox COMMAND --help' describes a command.\n",
          out);
}

const char *chosen_sysroot()
{
    const char *sysroot = getenv("GPUBOX_SYSROOT");

    return is_empty(sysroot) ? nullptr : sysroot;
}

/* Were 0, 1 or 2 closed, the next file that we open would take its place and get our output. */
static void occupy_stdio()
{
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            abort();
}

/* We hold descriptors for each layer, and a data loader's workers pass tensors as descriptors. */
static void allow_many_files()
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < MANY_FILES) {
        limit.rlim_cur = limit.rlim_max < MANY_FILES ? limit.rlim_max : MANY_FILES;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* --sysroot goes along in the environment. */
static int hand_over(char **words)
{
    AUTO(strlist) argv = {};
    struct error err;
    autofree char *program = program_companion(OTHER_PROGRAM, &err);

    if (program) {
        for (strlist_add(&argv, program); *words; words++)
            strlist_add(&argv, *words);
        execv(program, argv.items);
        error_set_errno(&err, "cannot run %s", program);
    }
    print_notice("%s", err.text);
    return EXIT_FAILURE;
}

static int run_entry(const struct entry *entry, char **words)
{
    const struct command *command = entry->command;
    AUTO(arguments) args = {};
    struct error err;
    if (!command->takes_any_words) /* a runtime would pass the limit on */
        allow_many_files();

    int status = arguments_parse(command, words, &args, &err);

    if (status > 0) {
        print_command_help(name_of(entry), entry->summary, command);
        status = EXIT_SUCCESS;
    } else if (status == 0) {
        status = command->run(&args, &err);
    }
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout)))
        status = fail_errno(&err, "cannot write to stdout");
    if (status >= 0)
        return status;

    if (err.code == ERROR_USAGE)
        print_notice("%s\nSee 'gpubox %s --help'.", err.text, name_of(entry));
    else
        print_error(&err);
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

static int dispatch(char **words)
{
    const char *first = equal(words[0], "--version") ? "version" : words[0];
    autofree char *start = xasprintf("%s ", first),
                  *both = xasprintf("%s %s", first, words[1] ? words[1] : "");
    AUTO(buffer) choices = {};

    for (const struct entry *entry = entries; entry < entries + LENGTH(entries); entry++) {
        size_t length = equal(name_of(entry), both) ? 2 : equal(name_of(entry), first);

        if (length > 0)
            return entry->command ? run_entry(entry, words + length) : hand_over(words);
        if (entry->name && after_prefix(name_of(entry), start))
            buffer_printf(&choices, "\n  %-16s%s", name_of(entry), entry->summary);
    }
    if (choices.size == 0) {
        print_notice("unknown command '%s'\nSee 'gpubox --help'.", first);
        return EXIT_USAGE;
    }

    bool wants_help = is_one_of(words[1], "--help -h");
    fprintf(wants_help ? stdout : stderr, "Usage: gpubox %s COMMAND [OPTIONS]\n%s\n", first,
            choices.data);
    return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
}

int main(int, char **argv)
{
    AUTO(strlist) all = {};
    struct error err;

    occupy_stdio();
    signal(SIGCHLD, SIG_DFL); /* were it ignored, no child could be waited for */
    if (translate_call(argv, &all, &err) < 0) {
        print_notice("%s", err.text);
        return EXIT_USAGE;
    }
    if (all.count > 1 && equal(all.items[0], "help")) {
        strlist_remove(&all, 0);
        strlist_add(&all, "--help");
    }

    char **words = all.count ? take_global_options(all.items) : nullptr;
    if (!words || !words[0]) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (is_one_of(words[0], "help --help -h")) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    return dispatch(words);
}
