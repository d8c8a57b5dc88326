#include <fcntl.h>
#include <limits.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/held_image.h"
#include "cli/output.h"
#include "cli/run_options.h"
#include "gpu/plan.h"
#include "launcher/mpi.h"
#include "launcher/rank.h"
#include "sandbox/common_identity.h"
#include "sandbox/etc.h"
#include "sandbox/supervisor.h"
#include "store/item.h"
#include "store/volume.h"
#include "store/written.h"

constexpr int BRIEF_SECONDS = 20;

struct run {
    const struct arguments *args;
    struct job job;
    bool is_rank;
    int ranks; /* the file by which they find each other */
    struct store store;
    struct held_image held;
    struct container container;
    struct sandbox sandbox;
    size_t gpu_count;
};

static void run_clear(struct run *run)
{
    sandbox_clear(&run->sandbox);
    held_image_clear(&run->held);
    container_clear(&run->container);
    store_clear(&run->store);
    close_fd(&run->ranks);
}

static int join_ranks(struct run *run, struct error *err)
{
    autofree char *tag = job_tag(&run->job);

    if ((run->ranks = openat(run->store.dir, "ranks", O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return fail_errno(err, "cannot write to the store %s", run->store.path);
    return enter_common_identity(run->ranks, tag, err);
}

/* Where FUSE fails, the file is unpacked, and that says what is wrong with it, if anything. */
static int find_image(struct run *run, struct error *err)
{
    const struct arguments *args = run->args;
    struct image_wish wish = {args->operands.items[0], option_value(args, "platform"),
                              option_value(args, "pull"), option_is_set(args, "quiet"),
                              run->is_rank || run->job.scheduler};
    bool in_place = can_hold_in_place(&run->store, &wish);

    if (run->is_rank ? join_ranks(run, err) < 0
                     : in_place && enter_user_namespace(geteuid(), getegid(), err) < 0)
        return -1;
    if (in_place && hold_in_place(&run->store, &wish, &run->held, err) == 0)
        return 0;
    return hold_image(&run->store, &wish, &run->held, err);
}

/* The one line of `gpubox COMMAND --brief`, or null if it has nothing to say. */
static char *ask_briefly(const char *command, const char *operand)
{
    AUTO(buffer) line = {};
    struct error ignored;
    autofree char *program = program_companion("gpubox-tools", &ignored);

    if (program)
        process_capture((const char *[]){program, command, "--brief", operand, nullptr}, nullptr,
                        BRIEF_SECONDS, &line, &ignored);
    return line.size > 0 ? xstrdup(trim(line.data)) : nullptr;
}

static void tell_if_unfit(const struct run *run)
{
    const char *key = run->held.image.key.hex;
    autofree char *reason =
        run->gpu_count && *key && run->job.local_rank == 0 ? ask_briefly("check", key) : nullptr;

    if (reason)
        print_notice("this image cannot use the GPU here: %s", reason);
}

/* The doctor looks deeper than the plan, which must be quick. */
static int go_without_gpu(const struct run *run, const struct gpu_plan *plan, struct error *err)
{
    const char *wanted = option_value(run->args, "gpus");
    autofree char *diagnosis = plan->host_is_at_fault ? ask_briefly("doctor", nullptr) : nullptr;
    const char *cause = diagnosis ? diagnosis : plan->lack;

    if (wanted)
        return fail(err, ENODEV, "--gpus %s: %s", wanted, cause);
    print_notice("starting without a GPU: %s", cause);
    return 0;
}

static int add_gpus(struct run *run, struct error *err)
{
    struct sandbox *sandbox = &run->sandbox;
    struct gpu_request request = {
        chosen_sysroot(), option_value(run->args, "gpus"), &sandbox->env,
        sandbox->image,   .scheduler = run->job.scheduler, .assigned = run->job.assigned_gpus};
    AUTO(gpu_plan) plan = {};

    if (gpu_plan_make(&request, &plan, err) < 0)
        return -1;
    if (plan.lack)
        return go_without_gpu(run, &plan, err);
    run->gpu_count = plan.gpu_count;
    if (run->held.was_pulled)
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
            mount->source = volume_provide(&run->store, given,
                                           mount->stays_empty ? nullptr : run->sandbox.image,
                                           mount->target, err);
        } else if (access(given, F_OK) == 0 || make_directories(AT_FDCWD, given, 0777, err) == 0) {
            if (!(mount->source = realpath(given, nullptr)))
                error_set_errno(err, "cannot mount %s", given);
        }
        if (!mount->source)
            return -1;
    }
    return 0;
}

static int create_container(struct run *run, struct error *err)
{
    const char *name = option_value(run->args, "name");
    autofree char *of_rank =
        name && run->job.size > 1 ? xasprintf("%s-%u", name, run->job.rank) : nullptr;
    bool removes = option_is_set(run->args, "rm");
    bool is_fleeting = !removes && (run->store.is_scratch || run->job.returns_only_files);
    autofree char *lasting = is_fleeting ? job_lasting_place(&run->job, run->store.path) : nullptr;
    autofree char *user = xasprintf("%u:%u", run->sandbox.uid, run->sandbox.gid); /* for commit */
    autojson json_object *settings = json_object_new_object();
    AUTO(strlist) volumes = {};

    if (is_fleeting && !lasting)
        return fail(err, EACCES,
                    "the store is on scratch space, and neither this directory nor HOME can take "
                    "what the container writes; start it elsewhere, or add --rm");
    if (provide_mount_sources(run, &volumes, err) < 0)
        return -1;
    json_set_string(settings, "name", of_rank ? of_rank : name);
    json_set_string(settings, "image", run->args->operands.items[0]);
    json_set_strings(settings, "command", &run->sandbox.command);
    json_set_string(settings, "user", user);
    json_set_strings(settings, "volumes", &volumes);
    json_set_flag(settings, "remove", removes);
    json_set_flag(settings, "dropIfEmpty", run->is_rank);
    json_set_string(settings, "saveTo", lasting);
    return container_create(&run->store, &run->held.image, settings, &run->container, err);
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

static void tell(const char *line)
{
    print_notice("%s", line);
}

static int describe_process(struct run *run, struct error *err)
{
    json_object *config = json_get(run->held.image.summary, "config", json_type_object);
    struct sandbox *sandbox = &run->sandbox;

    sandbox->image = &run->held.files.tree;
    sandbox->layers = &run->held.folders;
    sandbox->store = run->store.path;
    read_image_variables(config, sandbox);
    job_pass_variables(&run->job, run->is_rank, &sandbox->env);
    return read_process_options(run->args, config, run->is_rank, sandbox, err);
}

static int describe_rank(struct run *run, struct error *err)
{
    struct sandbox *sandbox = &run->sandbox;
    bool is_distributed = option_is_set(run->args, "distributed");
    /* Its only rank is an ordinary container, and must still find these. */
    bool is_lone = run->job.launcher == LAUNCHER_TORCHRUN && run->job.size == 1 && !run->is_rank;

    if ((is_distributed || is_lone) &&
        job_set_distributed(&run->job, run->gpu_count, &sandbox->env, err) < 0)
        return -1;
    if (!run->is_rank)
        return 0;
    if (!is_distributed && !option_is_set(run->args, "as-rank") &&
        check_mpi(&run->job, sandbox->image, &sandbox->env, err) < 0)
        return -1;
    sandbox->shares_identity = sandbox->uid == geteuid() && sandbox->gid == getegid();
    rank_add_files(sandbox);
    return gpu_plan_fabric(chosen_sysroot(), &sandbox->edits, err);
}

static int prepare(struct run *run, struct error *err)
{
    struct sandbox *sandbox = &run->sandbox;

    run->is_rank = option_value(run->args, "as-rank") ? option_is_set(run->args, "as-rank")
                                                      : run->job.size > 1;
    if (run->is_rank)
        rank_share_namespaces(sandbox);
    if (read_run_options(run->args, sandbox, err) < 0 || check_mount_sources(sandbox, err) < 0)
        return -1;
    sandbox_make_room(sandbox, tell);
    if (store_open(&run->store, err) < 0 || find_image(run, err) < 0 ||
        describe_process(run, err) < 0 || add_gpus(run, err) < 0 || describe_rank(run, err) < 0 ||
        create_container(run, err) < 0)
        return -1;
    held_image_unlock(&run->held);
    sandbox->id = run->container.id.hex;
    name_host(sandbox);
    sandbox_add_etc_files(sandbox);
    return 0;
}

static void arrange_tidying(void *context)
{
    struct run *run = context;

    container_tidy_later(&run->store, &run->container, !run->held.files.synced);
}

/* As opposed to an end that somebody asked for. The loader exits with 127. */
static bool is_own_failure(int status)
{
    return (status > 0 && status < 128) || status == 128 + SIGABRT || status == 128 + SIGSEGV ||
           status == 255;
}

static void tell_saved(const struct container *container)
{
    print_notice("the store is on scratch space, so what the container %s wrote is saved in %s",
                 container_name(container), json_get_string(container->settings, "saveTo"));
}

/* A job's scratch space may go with the job. */
static void save_early(void *context)
{
    struct run *run = context;
    struct error ignored; /* there is another try at the end */

    if (container_save(&run->store, &run->container, &ignored) > 0)
        tell_saved(&run->container);
}

/* A scheduler ends our background process with us, so nothing is left to that. */
static int conclude(const struct run *run, struct error *err)
{
    struct error ignored;

    if (!json_get_string(run->container.settings, "saveTo") && !run->job.scheduler && !run->is_rank)
        return 0;

    int saved = container_conclude(&run->store, &run->container, err);
    if (saved > 0)
        tell_saved(&run->container);
    if (run->job.scheduler && run->job.local_rank == 0)
        container_conclude_killed(&run->store, tell_saved);
    if (run->job.scheduler)
        store_empty_trash(&run->store, &ignored);
    return saved;
}

static int run_container(const struct arguments *args, struct error *err)
{
    AUTO(run) run = {args, job_read(), .ranks = -1};
    struct error ignored;

    if (prepare(&run, err) < 0)
        return -1;

    int status = sandbox_run(&run.sandbox,
                             &(struct supervision){tell, arrange_tidying, save_early, &run}, err);
    if (status >= 0 && err->code)
        print_notice("%s", err->text);
    if (is_own_failure(status) && !err->code && !run.held.was_pulled)
        tell_if_unfit(&run);
    if (status < 0 || err->code) { /* it never started, so it holds nothing */
        container_remove(&run.store, &run.container, &ignored);
        container_clear(&run.container);
        store_settle(&run.store, false);
        return status;
    }
    if (!option_is_set(args, "rm"))
        container_finish(&run.container, status);
    return conclude(&run, err) < 0 ? -1 : status;
}

const struct command run_command = {
    .usage = "IMAGE|FILE.sqsh [COMMAND [ARGUMENT...]]",
    .description =
        "The container gets every GPU that you may use, and its files in a volume belong\n"
        "to you. The exit status is the command's; 125 means that gpubox failed, 126 that\n"
        "the command cannot be executed, and 127 that it was not found.\n",
    .examples = "gpubox run --rm ubuntu nvidia-smi\n"
                "gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python train.py\n"
                "gpubox run -it --gpus device=1 -p 127.0.0.1:8888:8888 "
                "tensorflow/tensorflow:latest-gpu-jupyter\n"
                "srun -n 8 --gpus-per-task 1 gpubox run --distributed ./train.sqsh python ddp.py\n",
    .options = run_options,
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .command_after = 1,
    .runs_command = true,
    .run = run_container,
};
