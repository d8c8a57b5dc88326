#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/program.h"
#include "base/text.h"
#include "build/dockerfile.h"
#include "build/handover.h"
#include "build/stamp.h"
#include "build/syntax.h"
#include "cli/command.h"
#include "cli/held_image.h"
#include "cli/option_readers.h"
#include "cli/output.h"
#include "cli/proxies.h"
#include "engine/step.h"
#include "launcher/job.h"
#include "sandbox/etc.h"
#include "store/names.h"

#define GET_A_RANGE                                                                                \
    "you have no range of ids in /etc/subuid and /etc/subgid, or newuidmap (package uidmap) is "   \
    "missing; root can add one with 'usermod --add-subuids 100000-165535 --add-subgids "           \
    "100000-165535 USER'"

constexpr int USUAL_PID_MAX = 32768; /* Buildah lowers its own limit to the machine's */

struct build {
    const struct arguments *args;
    const char *context;
    char *path; /* of the Dockerfile */
    struct dockerfile_wish wish;
    struct dockerfile file;
    struct reference *names;
    size_t name_count;
    struct gpu_request gpus;
    struct gpu_plan claim; /* keeps `--gpus free` off them */
    char *claimed;         /* as a value of --gpus */
    struct store store;
    struct buildah buildah;
    struct held_image base; /* that the result rests on; empty for scratch */
};

static void build_clear(struct build *build)
{
    free(build->path);
    strlist_clear(&build->wish.arguments);
    dockerfile_clear(&build->file);
    free(build->names);
    gpu_plan_clear(&build->claim);
    free(build->claimed);
    buildah_clear(&build->buildah);
    held_image_clear(&build->base);
    store_clear(&build->store);
}

static int read_names(struct build *build, struct error *err)
{
    AUTO(strlist) tags = {};

    option_values(build->args, "tag", &tags);
    for (size_t i = 0; i < tags.count; i++)
        if (read_new_name(tags.items[i], array_append(build->names, build->name_count), err) < 0)
            return -1;
    return 0;
}

/* As in Docker, a bare NAME takes the caller's value, if there is one. */
static void read_arguments(struct build *build)
{
    AUTO(strlist) given = {};

    option_values(build->args, "build-arg", &given);
    for (size_t i = 0; i < given.count; i++) {
        if (strchr(given.items[i], '='))
            env_put(&build->wish.arguments, given.items[i]);
        else if (getenv(given.items[i]))
            env_set(&build->wish.arguments, given.items[i], getenv(given.items[i]));
    }
}

/* The first of these files in the context that is there, or null. */
static char *find_in_context(const struct build *build, const char *const names[])
{
    for (; *names; names++) {
        autofree char *path = path_join(build->context, *names);
        if (access(path, F_OK) == 0)
            return take_pointer(path);
    }
    return nullptr;
}

static int read_dockerfile(struct build *build, struct error *err)
{
    const char *named = option_value(build->args, "file");
    autoclose int context = open(build->context, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (context < 0)
        return fail_errno(err, "cannot use %s as the directory to build from", build->context);
    build->path = named ? xstrdup(named)
                        : find_in_context(build, (const char *[]){"Dockerfile", "dockerfile",
                                                                  "Containerfile", nullptr});
    if (!build->path)
        return fail(err, ENOENT, "%s has no Dockerfile; name one with -f", build->context);
    build->wish.path = build->path;
    build->wish.target = option_value(build->args, "target");
    read_arguments(build);

    autofree char *text = read_clean_text(build->path, err);
    if (!text ||
        platform_parse(option_value(build->args, "platform"), &build->wish.platform, err) < 0)
        return -1;
    return dockerfile_parse(text, &build->wish, &build->file, err);
}

/* The value of --gpus with the GPUs that were free in place of that word. */
static char *name_claimed(const char *wanted, const struct gpu_plan *plan)
{
    AUTO(strlist) fields = {};

    strlist_split(&fields, wanted, ",\"'");
    for (size_t i = fields.count; i-- > 0;)
        if (strstr(fields.items[i], "free"))
            strlist_remove(&fields, i);
    strlist_adopt(&fields, xasprintf("device=%s", env_get(&plan->env, "NVIDIA_VISIBLE_DEVICES")));
    return strlist_join(&fields, ",");
}

/* Each step makes its own plan. This one finds out early that there can be none, and holds the
 * GPUs from the first step to the last. */
static int choose_gpus_for_steps(struct build *build, struct error *err)
{
    const char *wanted = option_value(build->args, "gpus");
    struct job job = job_read();
    struct gpu_plan *plan = &build->claim;

    build->gpus = (struct gpu_request){chosen_sysroot(),           wanted,
                                       &(struct strlist){},        &(struct tree){},
                                       .scheduler = job.scheduler, .assigned = job.assigned_gpus};
    if (!wanted)
        return 0;
    if (gpu_plan_demand(&build->gpus, plan, err) < 0)
        return -1;
    if (plan->remark)
        print_notice("%s", plan->remark);
    if (plan->gpu_count == 0)
        build->gpus.gpus = nullptr;
    else if (strstr(wanted, "free"))
        build->gpus.gpus = build->claimed = name_claimed(wanted, plan);
    return 0;
}

static int check_owners(const struct build *build, struct error *err)
{
    for (size_t i = 0; i < build->file.stage_count && build->buildah.has_one_id; i++) {
        const struct stage *stage = &build->file.stages[i];

        if (stage->is_needed && stage->other_owner)
            return fail(err, EPERM, "%s needs a second user, and " GET_A_RANGE, stage->other_owner);
    }
    return 0;
}

/* Whether a step gets the host's network is for the caller to say, not for the Dockerfile. */
static int check_networks(const struct build *build, struct error *err)
{
    for (size_t i = 0; i < build->file.stage_count; i++) {
        const struct stage *stage = &build->file.stages[i];

        if (stage->is_needed && stage->host_network_line &&
            !equal(option_value(build->args, "network"), "host"))
            return fail(err, EPERM, "%s:%u: RUN --network=host needs 'gpubox build --network host'",
                        build->path, stage->host_network_line);
    }
    return 0;
}

static int provide_image(struct build *build, struct source *source, struct held_image *held,
                         struct error *err)
{
    bool quiet = option_is_set(build->args, "quiet");
    struct image_wish wish = {
        source->image, source->platform ? source->platform : option_value(build->args, "platform"),
        nullptr, quiet};
    AUTO(name_list) names = {};

    if (hold_image(&build->store, &wish, held, err) < 0 ||
        name_list_read(&build->store, &names, err) < 0)
        return -1;
    /* A stranger may have an image on Docker Hub by the name of one that was built here. */
    if (option_is_set(build->args, "pull") && !held->was_pulled &&
        name_list_has_origin(&names, source->image, held->image.key.hex)) {
        held_image_clear(held);
        wish.pull = "always";
        if (hold_image(&build->store, &wish, held, err) < 0)
            return -1;
    }
    held_image_unlock(held);
    source->alias = base_alias(source->image, &held->image);
    if (buildah_has(&build->buildah, source->alias))
        return 0;
    if (!quiet)
        fprintf(stderr, "Copying %s (%s) into the build cache, once\n", source->image,
                format_size(held->image.size).text);
    return hand_over_base(&build->buildah, &build->store, &held->image, source->alias, err);
}

static int provide_images(struct build *build, struct error *err)
{
    struct dockerfile *file = &build->file;

    for (size_t i = 0; i < file->source_count; i++) {
        struct source *source = &file->sources[i];
        AUTO(held_image) other = {};

        if (dockerfile_needs(file, source) &&
            provide_image(build, source, source == dockerfile_base(file) ? &build->base : &other,
                          err) < 0) {
            if (err->code == ERROR_REPORTED)
                err->code = EIO;
            return fail_within(err, "%s:%u: %s", file->path,
                               file->instructions.items[source->instruction].line, source->image);
        }
    }
    return 0;
}

/* Writes a file into the workshop, and adds the option that names it. */
static int add_file(const struct build *build, const char *option, const char *name,
                    const char *text, struct strlist *words, struct error *err)
{
    strlist_adopt(words, xasprintf("--%s=%s/%s", option, build->buildah.folder, name));
    return file_write(build->buildah.workshop.dir, name, text, strlen(text), 0600, err);
}

/* Buildah would take a BOM for a part of the first pattern, and copy what that was to keep out. */
static char *read_ignore_file(const struct build *build, struct error *err)
{
    autofree char *own = xasprintf("%s.dockerignore", build->path);
    autofree char *path =
        access(own, F_OK) == 0
            ? take_pointer(own)
            : find_in_context(build,
                              (const char *[]){".dockerignore", ".containerignore", nullptr});

    return path ? read_clean_text(path, err) : xstrdup("");
}

/* gpubox is a runtime by that name, which a bundle has no link for. */
static int add_runtime(const struct build *build, struct strlist *words, struct error *err)
{
    autofree char *program = program_companion("gpubox", err);

    if (!program)
        return -1;
    if (symlinkat(program, build->buildah.workshop.dir, "gpubox-runtime") < 0)
        return fail_errno(err, "cannot write to %s", build->buildah.folder);
    strlist_adopt(words, xasprintf("--runtime=%s/gpubox-runtime", build->buildah.folder));
    return 0;
}

/* Buildah would raise root's limits, which fails where root is itself in a container. */
static void keep_limit(const char *name, unsigned resource, uint64_t most, struct strlist *words)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) == 0)
        strlist_adopt(words,
                      xasprintf("--ulimit=%s=%u", name, (unsigned)smaller(limit.rlim_cur, most)));
}

static void add_resolvers(struct strlist *words)
{
    AUTO(strlist) addresses = {};

    list_private_resolvers(&addresses);
    for (size_t i = 0; i < addresses.count; i++)
        strlist_adopt(words, xasprintf("--dns=%s", addresses.items[i]));
}

/* Buildah passes all of them or none. As ARGs, their names count for its cache. */
static void withhold_proxy_logins(const struct build *build, struct strlist *words)
{
    AUTO(strlist) harmless = {};

    if (!tell_withheld_proxies(PROXIES_FOR_BUILD, &build->wish.arguments))
        return;
    strlist_add(words, "--http-proxy=false");
    pass_proxies(PROXIES_FOR_BUILD, &harmless);
    for (size_t i = 0; i < harmless.count; i++)
        strlist_adopt(words, xasprintf("--build-arg=%s", harmless.items[i]));
}

static void tell_of_network(const char *complaint)
{
    AUTO(buffer) cause = {};
    struct error ignored;

    if (file_read(AT_FDCWD, complaint, sizeof ignored.text, &cause, &ignored) == 0)
        print_notice("the steps had loopback only: %s, or use --network host", cause.data);
}

static void add_options(const struct build *build, struct strlist *words)
{
    const struct arguments *args = build->args;

    /* Only Docker's format has SHELL and HEALTHCHECK. */
    strlist_split(words,
                  "build --layers --force-rm --format=docker --pull=never --identity-label=false "
                  "--skip-unused-stages=false --network=host",
                  " ");
    strlist_add(words, geteuid() == 0 ? "--isolation=oci" : "--isolation=rootless");
    strlist_adopt(words, xasprintf("--signature-policy=%s/policy.json", build->buildah.folder));
    if (!is_one_of(option_value(args, "network"), "host none"))
        add_resolvers(words);
    withhold_proxy_logins(build, words);
    keep_limit("nofile", RLIMIT_NOFILE, INT32_MAX, words);
    keep_limit("nproc", RLIMIT_NPROC, USUAL_PID_MAX, words);
    for (size_t i = 0; i < args->option_count; i++) {
        const struct given_option *option = &args->options[i];
        if (is_one_of(option->spec->name,
                      "no-cache quiet secret ssh platform shm-size add-host ulimit"))
            strlist_adopt(words, xasprintf("--%s=%s", option->spec->name, option->value));
    }
    for (size_t i = 0; i < build->wish.arguments.count; i++) {
        const char *entry = build->wish.arguments.items[i];
        autofree char *name = xstrndup(entry, strcspn(entry, "="));
        /* A value from the environment goes on that way, and so stays out of the process list. */
        bool is_inherited = equal(getenv(name), entry + strlen(name) + 1) &&
                            !env_get(&build->buildah.settings, name);

        strlist_adopt(words, xasprintf("--build-arg=%s", is_inherited ? name : entry));
    }
}

/* Appends Buildah's id of the result to `id`. */
static int run_steps(struct build *build, struct buffer *id, struct error *err)
{
    autofree char *context = realpath(build->context, nullptr);
    autofree char *ignored = read_ignore_file(build, err);
    autofree char *complaint = path_join(build->buildah.folder, "no-network");
    AUTO(strlist) words = {};
    AUTO(buffer) text = {};

    if (!ignored)
        return -1;
    add_options(build, &words);
    stamp_arguments(&build->file);
    stamp_mounts(&build->file, build->context, ignored);
    dockerfile_format(&build->file, &text);
    if (add_runtime(build, &words, err) < 0 ||
        add_file(build, "file", "Dockerfile", text.data, &words, err) < 0 ||
        add_file(build, "iidfile", "id", "", &words, err) < 0 ||
        add_file(build, "ignorefile", "dockerignore", ignored, &words, err) < 0)
        return -1;
    strlist_add(&words, context ? context : build->context);
    step_announce(&build->gpus, option_value(build->args, "network"), complaint);

    int status = buildah_show(&build->buildah, &words, err);
    tell_of_network(complaint);
    if (status > 0)
        return fail(
            err, EIO, "the build of %s failed, and no tag has moved%s", build->path,
            build->buildah.has_one_id
                ? "\nA step that changes users or owners, as apt does, fails here: " GET_A_RANGE
                : "");
    return status < 0 ? -1 : file_read(build->buildah.workshop.dir, "id", 256, id, err);
}

static int make_image(struct build *build, struct import *import, struct image *image,
                      struct error *err)
{
    AUTO(buffer) id = {};
    AUTO(strlist) labels = {};
    struct digest built;

    if (buildah_open(&build->buildah, &build->store, build->gpus.gpus, err) < 0 ||
        check_owners(build, err) < 0 || lower_syntax(&build->file, &build->buildah, err) < 0 ||
        provide_images(build, err) < 0 || run_steps(build, &id, err) < 0 ||
        digest_parse(id.size ? trim(id.data) : "", &built, err) < 0)
        return -1;

    option_values(build->args, "label", &labels);

    struct built result = {built.hex,
                           *build->base.image.key.hex ? &build->base.image : nullptr,
                           &build->base.files.tree,
                           build->names,
                           build->name_count,
                           &labels};
    if (take_in_built(&build->buildah, import, &result, image, err) < 0)
        return fail_within(err, "cannot take the result into the store");
    return 0;
}

/* An image that fails here may be meant for another machine, so that is no failure of the build. */
static void print_verdict(const struct image *image)
{
    AUTO(arguments) args = {};
    struct error problem;

    strlist_add(&args.operands, image->key.hex);
    if (check_command.run(&args, &problem) < 0)
        print_notice("cannot check the image: %s", problem.text);
}

static int build_image(const struct arguments *args, struct error *err)
{
    const char *network = option_value(args, "network");
    AUTO(build) build = {args, args->operands.items[0]};
    AUTO(image) image = {};
    struct import import = {&build.store};

    if (network && !is_one_of(network, "default host none"))
        return fail_usage(err, "--network takes host or none, not '%s'", network);
    if (read_names(&build, err) < 0 || read_dockerfile(&build, err) < 0 ||
        check_networks(&build, err) < 0 || choose_gpus_for_steps(&build, err) < 0 ||
        store_open(&build.store, err) < 0)
        return -1;

    int result = make_image(&build, &import, &image, err);
    held_image_clear(&build.base);
    buildah_clear(&build.buildah);
    import_end(&import, false, result < 0 ? err : nullptr);
    if (result < 0)
        return -1;
    if (option_is_set(args, "quiet")) {
        printf(DIGEST_PREFIX "%s\n", image.id.hex);
        return 0;
    }
    print_verdict(&image);
    printf("Built %.*s (%s)\n", SHORT_ID, image.id.hex, format_size(image.size).text);
    for (size_t i = 0; i < build.name_count; i++)
        printf("Tagged %s\n", reference_short(&build.names[i]).text);
    return 0;
}

const struct command build_command = {
    .usage = "DIRECTORY",
    .description =
        "Buildah interprets the Dockerfile, on base images from gpubox's store. With\n"
        "--gpus, RUN steps have the GPUs and the driver, and the image keeps nothing of\n"
        "them. 'gpubox prune' frees the cache of steps.\n",
    .examples =
        "gpubox build -t train .\n"
        "gpubox build --gpus all --secret id=token,env=HF_TOKEN -t train:v2 -f gpu.Dockerfile .\n",
    .options =
        (const struct option_spec[]){
            {"tag", 't', "NAME", "Give the image this name; may be repeated"},
            {"file", 'f', "FILE", "Read this Dockerfile, or stdin for -"},
            {"gpus", 0, "GPUS", "Give RUN steps these GPUs, as for run; by default none"},
            {"build-arg", 0, "NAME[=VALUE]", "Set an ARG"},
            {"target", 0, "STAGE", "Build up to this stage"},
            {"no-cache", 0, nullptr, "Run every step again"},
            {"pull", 0, nullptr, "Look for newer versions of the base images"},
            {"secret", 0, "id=ID,src=FILE",
             "Offer a file, or env=NAME, to RUN --mount=type=secret"},
            {"ssh", 0, "default|ID=PATH", "Offer an SSH agent to RUN --mount=type=ssh"},
            {"label", 0, "NAME=VALUE", "Add a label"},
            {"platform", 0, "OS/ARCH", "Build for this platform, not this machine's"},
            {"network", 0, "host|none", "The network of RUN steps; by default a private one"},
            {"add-host", 0, "NAME:ADDRESS", "Add a line to the /etc/hosts of RUN steps"},
            {"shm-size", 0, "SIZE", "The size of their /dev/shm"},
            {"ulimit", 0, "NAME=SOFT[:HARD]", "Set a resource limit for them"},
            {"quiet", 'q', nullptr, "Print only the image's id"},
            {"progress", 0, "STYLE", "Any gives plain lines, as is the case anyway"},
            {"push", 0, nullptr, "run 'gpubox push' afterwards", .refused = true},
            {"output", 'o', "PLACE", "run 'gpubox save' or 'gpubox export' afterwards",
             .refused = true},
            {},
        },
    .min_operands = 1,
    .max_operands = 1,
    .run = build_image,
};
