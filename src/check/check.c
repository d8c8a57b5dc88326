#include "check/check.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "gpu/compat.h"
#include "host/generation.h"
#include "host/version.h"

static const struct {
    const char *id;
    void (*try)(struct check *check, struct report *report);
} rules[] = {
#define RULE(id, function) {id, function},
#include "check/image_rules.def"
};

const char *part_title(struct check *check, const struct part *part)
{
    return pool_printf(&check->report.pool, "%s%s%s", part->name, part->version ? " " : "",
                       part->version ? part->version : "");
}

bool part_decides(const struct check *check, const struct part *part)
{
    if (check->survey.deciding == PART_KINDS)
        return equal(part->name, "CUDA");
    return part->kind == check->survey.deciding && !part->is_cpu_build;
}

static unsigned cuda_served_by(const char *driver)
{
    bool exact;

    return cuda_number(cuda_of_driver(driver, &exact));
}

static void find_libcuda(struct check *check)
{
    struct judged *judged = &check->judged;
    AUTO(strlist) libraries = {};

    check->cuda = *judged->machine.cuda.text ? cuda_number(judged->machine.cuda.text)
                  : judged->driver           ? cuda_served_by(judged->driver)
                                             : 0;
    if (judged->driver && judged->choice.count > 0)
        add_compat_libraries(&judged->machine, &judged->choice, check->survey.image, &libraries);
    for (size_t i = 0; i < libraries.count; i++) {
        const char *version = after_prefix(path_name(libraries.items[i]), "libcuda.so.");
        if (version && strchr(version, '.')) {
            check->compat = pool_printf(&check->report.pool, "%s", libraries.items[i]);
            check->cuda = cuda_served_by(version);
        }
    }
}

enum verdict check_image(struct check *check, const struct tree *image, bool thorough)
{
    struct report *report = &check->report;
    json_object *config = json_get(check->summary, "config", json_type_object);
    struct strlist words = {};

    json_get_strings(config, "Env", &check->env);
    json_get_strings(config, "Entrypoint", &words);
    json_get_strings(config, "Cmd", &words);
    check->survey = (struct survey){image, &report->pool, *pool_keep_list(&report->pool, &words)};
    survey_image(&check->survey, thorough);
    loader_open(&check->loader, image, &check->env, &report->pool);
    find_libcuda(check);
    load_parts(check);
    for (size_t i = 0; i < LENGTH(rules); i++) {
        report->id = rules[i].id;
        rules[i].try(check, report);
    }
    if (report_first(report, SEVERITY_ERROR, 0))
        return VERDICT_FAILS;
    return check->is_undecided ? VERDICT_UNKNOWN : VERDICT_RUNS;
}

void check_clear(struct check *check)
{
    for (size_t i = 0; i < check->load_count; i++)
        load_clear(&check->loads[i].load);
    free(check->loads);
    loader_clear(&check->loader);
    survey_clear(&check->survey);
    strlist_clear(&check->env);
    judged_clear(&check->judged);
    report_clear(&check->report);
}

static json_object *list_versions(struct check *check)
{
    json_object *versions = json_object_new_object();

    FOR_EACH_PART_OF (&check->survey, part)
        if (part->version &&
            (part->kind == PART_FRAMEWORK || is_one_of(part->name, "CUDA cuDNN NCCL TensorRT")) &&
            !json_get_string(versions, part->name))
            json_set_string(versions, part->name, part->version);
    FOR_EACH_PART_OF (&check->survey, part)
        if (part->cuda && part_decides(check, part) && !json_get_string(versions, "CUDA"))
            json_set_string(versions, "CUDA", cuda_label(part->cuda).text);
    if (!json_get_string(versions, "CUDA") && env_get(&check->env, "CUDA_VERSION"))
        json_set_string(versions, "CUDA", env_get(&check->env, "CUDA_VERSION"));
    if (survey_mpi(&check->survey))
        json_set_string(versions, "MPI", survey_mpi(&check->survey));
    return versions;
}

/* Whether every part that decides and has code can run on that GPU, with a new enough driver. */
static bool serves(const struct check *check, unsigned sm)
{
    bool any = false, all = true;

    FOR_EACH_PART_OF (&check->survey, part) {
        bool fits = code_fit(&part->code, sm, UINT32_MAX) != FIT_NONE;
        if (part_decides(check, part) && part->code.count > 0)
            any |= fits, all &= fits;
    }
    return any && (all || check->survey.deciding == PART_PROGRAM);
}

/* An image's requirement is stricter than CUDA's own rule, which allows an older minor version. */
static const char *oldest_driver(const struct check *check)
{
    const char *required = env_get(&check->env, "NVIDIA_REQUIRE_CUDA");
    const char *oldest =
        first_driver_of(cuda_number(required ? after_prefix(required, "cuda>=") : nullptr), false);

    FOR_EACH_PART_OF (&check->survey, part) {
        bool has_cubin = false;
        for (size_t i = 0; i < part->code.count; i++)
            has_cubin |= !part->code.targets[i].isa;

        const char *needed = part_decides(check, part)
                                 ? first_driver_of(part->cuda, has_cubin || !part->code.count)
                                 : nullptr;
        if (needed && (!oldest || version_compare(needed, oldest) > 0))
            oldest = needed;
    }
    return oldest;
}

static const char *capability_text(struct check *check, unsigned sm)
{
    return sm ? pool_printf(&check->report.pool, "%u.%u", sm / 10, sm % 10) : nullptr;
}

json_object *check_describe(struct check *check)
{
    static const unsigned known[] = {30, 35, 37, 50, 52,  60,  61,  70, 75,
                                     80, 86, 89, 90, 100, 103, 120, 121};
    json_object *description = json_object_new_object();
    AUTO(strlist) targets = {};
    AUTO(strlist) generations = {};
    unsigned least = 0, beyond = 0; /* the first that it serves, and the first after the last */

    FOR_EACH_PART_OF (&check->survey, part)
        if (part_decides(check, part))
            code_list_targets(&part->code, &targets);
    for (size_t i = 0; i < LENGTH(known); i++) {
        if (!serves(check, known[i]))
            continue;
        least = least ? least : known[i];
        beyond = i + 1 < LENGTH(known) ? known[i + 1] : 0;
        if (!strlist_contains(&generations, generation_of(known[i])->name))
            strlist_add(&generations, generation_of(known[i])->name);
    }
    json_object_object_add(description, "versions", list_versions(check));
    json_set_strings(description, "architectures", &targets);
    json_set_strings(description, "generations", &generations);
    json_set_string(description, "minimumCapability", capability_text(check, least));
    json_set_string(description, "maximumCapability",
                    capability_text(check, beyond ? beyond - 1 : 0));
    json_set_string(description, "minimumDriver", oldest_driver(check));
    return description;
}
