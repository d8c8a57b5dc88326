#include "registry/tags.h"

#include <signal.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "check/check.h"
#include "cli/command.h"
#include "cli/output.h"
#include "gpu/require.h"
#include "host/version.h"

#define REQUIREMENT "NVIDIA_REQUIRE_CUDA"

static void read_variables(const struct tag *tag, struct strlist *env)
{
    json_get_strings(json_get(tag->config, "config", json_type_object), "Env", env);
    env_put(env, "NVIDIA_DISABLE_REQUIRE");
}

/* 124 for text that begins with 12.4; or 0. */
static unsigned leading_release(const char *text)
{
    autofree char *version = text ? xstrndup(text, strspn(text, "0123456789.")) : nullptr;

    return cuda_number(version);
}

static unsigned required_cuda(const struct strlist *env)
{
    const char *requirement = env_get(env, REQUIREMENT);
    const char *term = requirement ? strstr(requirement, "cuda>=") : nullptr;

    return leading_release(term ? term + strlen("cuda>=") : nullptr);
}

/* NGC's images require cuda>=9.0 whichever release they hold, so CUDA_VERSION counts too. */
static unsigned declared_cuda(const struct tag *tag)
{
    AUTO(strlist) env = {};

    read_variables(tag, &env);

    unsigned required = required_cuda(&env), held = leading_release(env_get(&env, "CUDA_VERSION"));
    return held > required ? held : required;
}

/* Those alternatives rest on forward compatibility, which an unknown GPU may well lack. */
static void drop_brands(struct strlist *env)
{
    AUTO(strlist) alternatives = {};

    if (!env_get(env, REQUIREMENT))
        return;
    strlist_split(&alternatives, env_get(env, REQUIREMENT), " ");
    for (size_t i = alternatives.count; i-- > 0 && alternatives.count > 1;)
        if (strstr(alternatives.items[i], "brand"))
            strlist_remove(&alternatives, i);

    autofree char *rest = strlist_join(&alternatives, " ");
    env_set(env, REQUIREMENT, rest);
}

static bool suits(struct judged *judged, const struct tag *tag)
{
    AUTO(strlist) env = {};
    struct error ignored;

    read_variables(tag, &env);
    if (judged->choice.count == 0 || judged->machine.gpus.items[0].brand < 0)
        drop_brands(&env);
    if (declared_cuda(tag) > required_cuda(&env))
        strlist_adopt(&env,
                      xasprintf(REQUIREMENT "_HELD=cuda>=%s", cuda_label(declared_cuda(tag)).text));
    return check_requirements(&judged->machine, &judged->choice, &env, &ignored) == 0;
}

static const char *created(const struct tag *tag)
{
    const char *text = json_get_string(tag->config, "created");

    return text ? text : "";
}

/* NVIDIA builds old releases again, so the date comes second. */
static int newest_first(const void *a, const void *b)
{
    const struct tag *first = a, *second = b;
    int order = (int)declared_cuda(second) - (int)declared_cuda(first);

    if (order == 0)
        order = strncmp(created(second), created(first), strlen("2025-01-31T12:00:00"));
    return order ? order : strverscmp(second->name, first->name);
}

static void keep_compatible(struct judged *judged, struct tag_list *tags)
{
    AUTO(tag_list) dropped = {};
    size_t kept = 0, silent = 0, too_new = 0;

    for (size_t i = 0; i < tags->count; i++) {
        struct tag tag = tags->items[i];
        bool declares = declared_cuda(&tag) > 0;

        if (declares && suits(judged, &tag)) {
            tags->items[kept++] = tag;
            continue;
        }
        *array_append(dropped.items, dropped.count) = tag;
        silent += tag.config && !declares;
        too_new += declares;
    }
    if ((tags->count = kept) > 0)
        qsort(tags->items, kept, sizeof *tags->items, newest_first);
    if (silent > 0)
        print_notice(
            "left out %zu that declare no CUDA release; 'gpubox check' judges a pulled one",
            silent);
    if (kept == 0 && too_new > 0)
        print_notice("none suits driver %s; %zu need a newer one", judged->driver, too_new);
}

static void print_as_json(const struct tag_list *tags)
{
    autojson json_object *list = json_object_new_array();

    for (const struct tag *tag = tags->items; tag != tags->items + tags->count; tag++) {
        json_object *entry = json_object_new_object();

        json_set_string(entry, "tag", tag->name);
        if (tag->config) {
            json_set_string(entry, "cuda", cuda_label(declared_cuda(tag)).text);
            json_set_string(entry, "created", json_get_string(tag->config, "created"));
            json_set_int(entry, "size", (int64_t)tag->size);
        }
        json_object_array_add(list, entry);
    }
    print_json(list);
}

static void print_as_table(const struct tag_list *tags)
{
    AUTO(strlist) cells = {};

    strlist_split(&cells, "TAG CUDA CREATED DOWNLOAD", " ");
    for (const struct tag *tag = tags->items; tag != tags->items + tags->count; tag++) {
        strlist_add(&cells, tag->name);
        strlist_add(&cells, cuda_label(declared_cuda(tag)).text);
        strlist_adopt(&cells, make_printable(xstrndup(created(tag), strlen("2025-01-31"))));
        strlist_add(&cells, format_size(tag->size).text);
    }
    print_table(&cells, 4);
}

static int open_judged(const struct arguments *args, struct judged *judged, struct error *err)
{
    if (judged_open(judged, chosen_sysroot(), option_value(args, "gpu"),
                    option_value(args, "driver"), err) < 0)
        return err->code = err->code == EINVAL ? ERROR_USAGE : err->code, -1;
    if (!judged->driver)
        return fail(err, ENODEV,
                    "this machine has no NVIDIA driver to judge by; name one, as in --driver 550");
    return 0;
}

static int list(const struct arguments *args, struct error *err)
{
    bool judges = option_is_set(args, "compatible") || option_value(args, "driver") ||
                  option_value(args, "gpu");
    const char *operand = args->operands.items[0], *colon = strchr(path_name(operand), ':');
    autofree char *repository = xstrndup(operand, colon ? (size_t)(colon - operand) : SIZE_MAX);
    AUTO(registry_settings) settings = {};
    AUTO(judged) judged = {};
    AUTO(remote) remote = {};
    AUTO(tag_list) tags = {};
    struct reference name;
    struct platform platform;

    if (reference_parse(repository, &name, err) < 0 ||
        platform_parse(option_value(args, "platform"), &platform, err) < 0 ||
        (judges && open_judged(args, &judged, err) < 0) ||
        registry_settings_read(chosen_sysroot(), &settings, err) < 0)
        return -1;
    signal(SIGPIPE, SIG_IGN); /* a dropped connection is not the end */
    remote_open(&remote, &settings, name.registry, name.repository);
    if (tags_list(&remote, colon ? colon + 1 : "*", &tags, err) < 0)
        return fail_within(err, "cannot list the tags of %s", repository);
    if (judges && tags_describe(&remote, &platform, &tags, err) < 0) {
        if (err->code == EAGAIN)
            error_append(err, "\nA pattern reads fewer, as in '%s:12.*'.", repository);
        return fail_within(err, "%s", repository);
    }
    signal(SIGPIPE, SIG_DFL);
    if (judges)
        keep_compatible(&judged, &tags);
    if (option_is_set(args, "json"))
        print_as_json(&tags);
    else if (judges && is_live_terminal(STDOUT_FILENO))
        print_as_table(&tags);
    else
        for (size_t i = 0; i < tags.count; i++)
            puts(tags.items[i].name);
    return 0;
}

const struct command tags_command = {
    .usage = "[REGISTRY/]NAME[:PATTERN]",
    .description =
        "With --compatible it reads each tag's manifest and config, and keeps those whose\n"
        "declared CUDA release the driver serves, the newest first. Docker Hub counts each\n"
        "as a pull, so narrow a large repository with a shell pattern.\n",
    .examples = "gpubox tags pytorch/pytorch\n"
                "gpubox tags --compatible 'nvidia/cuda:*-cudnn-devel-ubuntu24.04'\n"
                "gpubox tags --driver 535.104.05 'nvcr.io/nvidia/pytorch:2[45].*-py3'\n",
    .options =
        (const struct option_spec[]){
            {"compatible", 0, nullptr, "Keep the images that suit this machine's driver"},
            {"driver", 0, "VERSION", "Keep those that suit this driver"},
            {"gpu", 0, "GPU", "Judge for another machine's GPU, by its name or as sm_61"},
            {"platform", 0, "OS/ARCH", "Judge the images for this platform, not this machine's"},
            JSON_OPTION,
            {},
        },
    .min_operands = 1,
    .max_operands = 1,
    .run = list,
};
