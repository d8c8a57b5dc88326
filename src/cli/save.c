#include "image/save.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/command.h"

static const char *unfinished;

static void give_up(int number)
{
    unlink(unfinished);
    raise(number);
}

static void remove_if_interrupted(const char *path)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    struct sigaction action = {.sa_handler = path ? give_up : SIG_DFL,
                               .sa_flags = (int)SA_RESETHAND},
                     old;

    for (size_t i = 0; i < LENGTH(numbers); i++)
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    unfinished = path;
}

/* An older file of that name stays until the new one is whole. */
static int save_to_file(const struct store *store, const struct strlist *names, const char *path,
                        struct error *err)
{
    autofree char *real = realpath(path, NULL);
    struct stat st;
    bool in_place = stat(path, &st) == 0 && !S_ISREG(st.st_mode);
    char suffix[9];

    random_hex(suffix, sizeof suffix - 1);

    autofree char *draft = xasprintf("%s.%s.tmp", real ? real : path, suffix);
    autoclose int fd = in_place ? open(path, O_WRONLY | O_CLOEXEC)
                                : open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(err, "cannot write %s", path);
    process_override_own_modes();
    remove_if_interrupted(draft);

    int result = save_images(store, names, fd, err);
    remove_if_interrupted(NULL);
    if (in_place)
        return result;
    if (result == 0 && (close(take_fd(&fd)) < 0 || rename(draft, real ? real : path) < 0))
        result = fail_errno(err, "cannot write %s", path);
    if (result < 0)
        unlink(draft);
    return result;
}

static int save(const struct arguments *args, struct error *err)
{
    const char *path = option_value(args, "output");
    AUTO(store) store = {0};

    if (store_open(&store, err) < 0)
        return -1;
    if (path && !equal(path, "-"))
        return save_to_file(&store, &args->operands, path, err);
    if (isatty(STDOUT_FILENO))
        return fail_usage(err, "name a file with -o, or redirect the output");
    process_override_own_modes();
    return save_images(&store, &args->operands, STDOUT_FILENO, err);
}

const struct command save_command = {
    .usage = "IMAGE...",
    .description = "Each layer's tar is made again byte for byte, so the image keeps its id.\n",
    .examples = "gpubox save -o train.tar train:v2\n"
                "gpubox save train:v2 | ssh server docker load\n",
    .options =
        (const struct option_spec[]){
            {"output", 'o', "FILE", "Write this file instead of stdout"},
            {0},
        },
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .run = save,
};
