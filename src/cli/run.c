#include <fcntl.h>
#include <limits.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/run_options.h"
#include "gpu/plan.h"
#include "sandbox/etc.h"
#include "sandbox/supervisor.h"
#include "store/container.h"
#include "store/item.h"
#include "store/names.h"
#include "store/platform.h"
#include "store/volume.h"

enum {
    BRIEF_SECONDS = 20
};

struct run {
    const struct arguments *args;
    struct store store;
    int lock; /* the store's, from finding the image until the container refers to it */
    struct image image;
    struct image_files files;
    struct container container;
    struct sandbox sandbox;
    bool has_gpu, was_pulled;
};

static void release_image(struct run *run)
{
    image_files_clear(&run->files);
    image_clear(&run->image);
    close_fd(&run->lock);
}

static void run_clear(struct run *run)
{
    sandbox_clear(&run->sandbox);
    release_image(run);
    container_clear(&run->container);
    store_clear(&run->store);
}

static int pull(const struct arguments *args, struct error *err)
{
    const char *platform = option_value(args, "platform");
    autofree char *program = program_companion("gpubox-tools", err);
    AUTO(strlist) words = {0};

    if (!program)
        return -1;
    strlist_add(&words, program);
    strlist_add(&words, "pull");
    if (option_is_set(args, "quiet"))
        strlist_add(&words, "--quiet");
    if (platform)
        strlist_adopt(&words, xasprintf("--platform=%s", platform));
    strlist_add(&words, args->operands.items[0]);

    pid_t pid = process_start((const char **)words.items, (int[]){-1, -1, STDERR_FILENO}, err);
    if (pid < 0)
        return -1;

    int status = process_wait(pid);
    if (status > 128)
        return fail(err, EINTR, "the pull was ended by signal %d", status - 128);
    return status == 0 ? 0 : fail(err, ERROR_REPORTED, "the pull failed");
}

/* ENOENT if a pull may help. */
static int hold_image(struct run *run, struct error *err)
{
    const char *name = run->args->operands.items[0], *chosen = option_value(run->args, "platform");
    AUTO(name_list) names = {0};
    struct platform wanted;
    struct error ignored;

    release_image(run);
    if (platform_parse(chosen, &wanted, err) < 0 ||
        (run->lock = store_lock(&run->store, LOCK_SH, err)) < 0 ||
        image_find(&run->store, name, &run->image, err) < 0)
        return -1;

    struct platform actual = platform_of(run->image.summary);
    *wanted.variant = '\0';
    if (!platform_fit(&wanted, &actual)) {
        error_set(err, ENOENT, "%s is an image for %s, not for %s", name,
                  platform_format(&actual).text, platform_format(&wanted).text);
        if (chosen)
            return -1;
        print_notice("%s", err->text);
    }
    if (image_open_files(&run->store, &run->image, &run->files, err) == 0)
        return 0;
    /* A stranger may have an image on Docker Hub by the name of one that was loaded here. */
    if (err->code == EUCLEAN && name_list_read(&run->store, &names, &ignored) == 0 &&
        name_list_has_origin(&names, name, run->image.key.hex))
        err->code = ENOENT;
    return -1;
}

static int find_image(struct run *run, struct error *err)
{
    const char *when = option_value(run->args, "pull");

    if (when && !is_one_of(when, "missing always never"))
        return fail_usage(err, "--pull takes missing, always or never, not '%s'", when);
    if (!equal(when, "always")) {
        if (hold_image(run, err) == 0)
            return 0;
        if (equal(when, "never") || err->code != ENOENT)
            return -1;
    }
    release_image(run);
    run->was_pulled = true;
    return pull(run->args, err) < 0 ? -1 : hold_image(run, err);
}

/* The one line of `gpubox COMMAND --brief`, or NULL if it has nothing to say. */
static char *ask_briefly(const char *command, const char *operand)
{
    AUTO(buffer) line = {0};
    struct error ignored;
    autofree char *program = program_companion("gpubox-tools", &ignored);

    if (program)
        process_capture((const char *[]){program, command, "--brief", operand, NULL}, NULL,
                        BRIEF_SECONDS, &line, &ignored);
    return line.size > 0 ? xstrdup(trim(line.data)) : NULL;
}

static void tell_if_unfit(const struct run *run)
{
    autofree char *reason = run->has_gpu ? ask_briefly("check", run->image.key.hex) : NULL;

    if (reason)
        print_notice("this image cannot use the GPU here: %s", reason);
}

/* The doctor looks deeper than the plan, which must be quick. */
static int go_without_gpu(const struct run *run, const struct gpu_plan *plan, struct error *err)
{
    const char *wanted = option_value(run->args, "gpus");
    autofree char *diagnosis = plan->host_is_at_fault ? ask_briefly("doctor", NULL) : NULL;
    const char *cause = diagnosis ? diagnosis : plan->lack;

    if (wanted)
        return fail(err, ENODEV, "--gpus %s: %s", wanted, cause);
    print_notice("starting without a GPU: %s", cause);
    return 0;
}

static int add_gpus(struct run *run, struct error *err)
{
    struct sandbox *sandbox = &run->sandbox;
    struct gpu_request request = {chosen_sysroot(), option_value(run->args, "gpus"), &sandbox->env,
                                  sandbox->image};
    AUTO(gpu_plan) plan = {0};

    if (gpu_plan_make(&request, &plan, err) < 0)
        return -1;
    if (plan.lack)
        return go_without_gpu(run, &plan, err);
    run->has_gpu = plan.gpu_count > 0;
    if (run->was_pulled)
        tell_if_unfit(run);
    for (size_t i = 0; i < plan.env.count; i++)
        env_put(&sandbox->env, plan.env.items[i]);
    edit_list_take(&sandbox->edits, &plan.edits);
    return 0;
}

static int check_mount_sources(const struct sandbox *sandbox, struct error *err)
{
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        const struct mount *mount = &sandbox->mounts[i];
        if (mount->kind == MOUNT_BIND && !mount->makes_source && access(mount->source, F_OK) < 0)
            return fail_errno(err, "--mount: cannot use the source %s", mount->source);
    }
    return 0;
}

/* Turns each source into an absolute path that exists. */
static int provide_mount_sources(struct run *run, struct strlist *volumes, struct error *err)
{
    for (size_t i = 0; i < run->sandbox.mount_count; i++) {
        struct mount *mount = &run->sandbox.mounts[i];
        autofree char *given = take_pointer(mount->source);

        if (!given)
            continue;
        if (mount->kind == MOUNT_VOLUME) {
            strlist_add(volumes, given);
            mount->kind = MOUNT_BIND;
            mount->source =
                volume_provide(&run->store, given, mount->stays_empty ? NULL : &run->files.tree,
                               mount->target, err);
        } else if (access(given, F_OK) == 0 || make_directories(AT_FDCWD, given, 0777, err) == 0) {
            if (!(mount->source = realpath(given, NULL)))
                error_set_errno(err, "cannot mount %s", given);
        }
        if (!mount->source)
            return -1;
    }
    return 0;
}

static int create_container(struct run *run, struct error *err)
{
    autojson json_object *settings = json_object_new_object();
    AUTO(strlist) volumes = {0};

    if (provide_mount_sources(run, &volumes, err) < 0)
        return -1;
    json_set_string(settings, "name", option_value(run->args, "name"));
    json_set_string(settings, "image", run->args->operands.items[0]);
    json_set_strings(settings, "command", &run->sandbox.command);
    json_set_strings(settings, "volumes", &volumes);
    json_set_flag(settings, "remove", option_is_set(run->args, "rm"));
    return container_create(&run->store, &run->image, settings, &run->container, err);
}

static void name_host(struct sandbox *sandbox)
{
    char own[HOST_NAME_MAX + 1] = "";

    if (!sandbox->hostname && sandbox->network != NETWORK_HOST)
        sandbox->hostname = xstrndup(sandbox->id, SHORT_ID);
    gethostname(own, sizeof own - 1);
    if (!env_get(&sandbox->env, "HOSTNAME"))
        env_set(&sandbox->env, "HOSTNAME", sandbox->hostname ? sandbox->hostname : own);
}

static int prepare(struct run *run, struct error *err)
{
    struct sandbox *sandbox = &run->sandbox;

    if (read_run_options(run->args, sandbox, err) < 0 || check_mount_sources(sandbox, err) < 0 ||
        store_open(&run->store, err) < 0 || find_image(run, err) < 0)
        return -1;
    sandbox->image = &run->files.tree;
    sandbox->layers = &run->image.stack;
    sandbox->store = run->store.path;
    if (read_process_options(run->args, json_get(run->image.summary, "config", json_type_object),
                             sandbox, err) < 0 ||
        add_gpus(run, err) < 0 || create_container(run, err) < 0)
        return -1;
    close_fd(&run->lock);
    sandbox->id = run->container.id.hex;
    name_host(sandbox);
    sandbox_add_etc_files(sandbox);
    return 0;
}

static void tell(const char *line)
{
    print_notice("%s", line);
}

static void arrange_tidying(void *context)
{
    struct run *run = context;

    container_tidy_later(&run->store, &run->container, !run->files.synced);
}

/* As opposed to an end that somebody asked for. The loader exits with 127. */
static bool is_own_failure(int status)
{
    return (status > 0 && status < 128) || status == 128 + SIGABRT || status == 128 + SIGSEGV ||
           status == 255;
}

static int run_container(const struct arguments *args, struct error *err)
{
    AUTO(run) run = {args, .lock = -1};
    struct error ignored;

    if (prepare(&run, err) < 0)
        return -1;

    int status = sandbox_run(&run.sandbox, &(struct supervision){tell, arrange_tidying, &run}, err);
    if (status >= 0 && err->code)
        print_notice("%s", err->text);
    if (is_own_failure(status) && !err->code && !run.was_pulled)
        tell_if_unfit(&run);
    if (status < 0 || err->code) { /* it never started, so it holds nothing */
        container_remove(&run.store, &run.container, &ignored);
        container_clear(&run.container);
        store_settle(&run.store, false);
    } else if (!option_is_set(args, "rm")) {
        container_finish(&run.container, status);
    }
    return status;
}

const struct command run_command = {
    .usage = "IMAGE [COMMAND [ARGUMENT...]]",
    .description =
        "The container gets every GPU that you may use, and its files in a volume belong\n"
        "to you. The exit status is the command's; 125 means that gpubox failed, 126 that\n"
        "the command cannot be executed, and 127 that it was not found.\n",
    .examples = "gpubox run --rm ubuntu nvidia-smi\n"
                "gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python train.py\n"
                "gpubox run -it --gpus device=1 -p 127.0.0.1:8888:8888 "
                "tensorflow/tensorflow:latest-gpu-jupyter\n",
    .options = run_options,
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .runs_command = true,
    .run = run_container,
};
