/* A requirement is alternatives with spaces between them, each a list of terms with commas between
 * them: "cuda>=12.8 brand=tesla,driver>=535,driver<536". */
#include "gpu/require.h"

#include <strings.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "host/version.h"

struct term {
    const char *key, *comparison, *value;
};

static bool satisfies(int order, const char *comparison)
{
    if (equal(comparison, "!="))
        return order != 0;
    return strchr(comparison, order < 0 ? '<' : order > 0 ? '>' : '=');
}

static bool version_holds(const char *version, const struct term *term)
{
    return satisfies(version_compare(version, term->value), term->comparison);
}

/* What a term is about, or "" if that cannot be known. NVML is asked only where files do not tell.
 */
static const char *fact_for(struct machine *machine, const struct gpu *gpu, const struct term *term)
{
    const char *driver = machine->gpus.driver_version;
    struct error ignored;
    bool exact;

    if (equal(term->key, "driver"))
        return driver;
    if (equal(term->key, "cuda")) {
        const char *cuda = cuda_of_driver(driver, &exact);
        if (cuda && (exact || (*term->comparison == '>' && version_holds(cuda, term))))
            return cuda;
    }
    machine_ask_nvml(machine, &ignored);
    if (equal(term->key, "brand"))
        return gpu->brand < 0 ? "" : nvml_brand_name(gpu->brand);
    return equal(term->key, "cuda") ? machine->cuda.text : gpu->architecture;
}

/* Returns 1 if it holds, 0 if not, or -1. What cannot be known is not held against the machine. */
static int evaluate_term(struct machine *machine, const struct gpu *gpu, const char *text,
                         struct error *err)
{
    size_t key_length = strcspn(text, "<>=!"), sign_length = strspn(text + key_length, "<>=!");
    autofree char *key = lower_case(xstrndup(text, key_length));
    autofree char *comparison = xstrndup(text + key_length, sign_length);
    struct term term = {key, comparison, text + key_length + sign_length};
    bool is_brand = equal(key, "brand");

    if (is_brand ? !is_one_of(comparison, "= !=")
                 : !is_one_of(key, "cuda driver arch") ||
                       !is_one_of(comparison, "= != < <= > >=") || !is_version(term.value))
        return fail(err, EINVAL, "'%.100s' is not a term such as cuda>=12.4", text);

    const char *fact = fact_for(machine, gpu, &term);
    if (!*fact)
        return 1;
    return is_brand ? satisfies(strcasecmp(fact, term.value), comparison)
                    : version_holds(fact, &term);
}

static int evaluate(struct machine *machine, const struct gpu *gpu, const char *requirement,
                    struct error *err)
{
    AUTO(strlist) alternatives = {};
    int holds = 0;

    strlist_split(&alternatives, requirement, " ");
    for (size_t i = 0; i < alternatives.count && holds == 0; i++) {
        AUTO(strlist) terms = {};

        strlist_split(&terms, alternatives.items[i], ",");
        holds = 1;
        for (size_t j = 0; j < terms.count && holds == 1; j++)
            holds = evaluate_term(machine, gpu, terms.items[j], err);
    }
    return alternatives.count == 0 ? 1 : holds;
}

static int check(struct machine *machine, const struct choice *choice, const char *requirement,
                 struct error *err)
{
    static const struct gpu unknown = {.brand = -1}; /* with none, the driver must still do */

    for (size_t i = 0; i == 0 || i < choice->count; i++) {
        const struct gpu *gpu =
            choice->count ? &machine->gpus.items[choice->items[i].gpu] : &unknown;
        int holds = evaluate(machine, gpu, requirement, err);
        bool exact;

        if (holds > 0)
            continue;
        if (holds < 0)
            return -1;

        const char *cuda = cuda_of_driver(machine->gpus.driver_version, &exact);
        return fail(err, ERANGE,
                    "the image needs %.*s, and this is the %s with driver %s, for CUDA %s; upgrade "
                    "the driver, choose an older image, or try it anyway with -e "
                    "NVIDIA_DISABLE_REQUIRE=1",
                    (int)strcspn(requirement, " "), requirement, *gpu->model ? gpu->model : "GPU",
                    machine->is_wsl ? "of Windows" : machine->gpus.driver_version,
                    *machine->cuda.text || !cuda ? machine->cuda.text : cuda);
    }
    return 0;
}

int check_requirements(struct machine *machine, const struct choice *choice,
                       const struct strlist *env, struct error *err)
{
    const char *disable = env_get(env, "NVIDIA_DISABLE_REQUIRE");
    bool disabled;

    if (parse_flag(disable, &disabled) && disabled)
        return 0;
    for (size_t i = 0; i < env->count; i++) {
        const char *entry = env->items[i];
        autofree char *name = xstrndup(entry, strcspn(entry, "="));

        if (after_prefix(name, "NVIDIA_REQUIRE_") &&
            !after_prefix(name, "NVIDIA_REQUIRE_JETPACK") && env_get(env, name) &&
            check(machine, choice, env_get(env, name), err) < 0)
            return fail_within(err, "%s", name);
    }
    if (!is_legacy_image(env))
        return 0;

    /* Images that are not NVIDIA's set CUDA_VERSION too, to whatever they like. */
    AUTO(strlist) parts = {};
    strlist_split(&parts, env_get(env, "CUDA_VERSION"), ".");

    autofree char *requirement = xasprintf("cuda>=%s.%s", parts.count > 0 ? parts.items[0] : "",
                                           parts.count > 1 ? parts.items[1] : "0");
    return is_version(requirement + strlen("cuda>=")) ? check(machine, choice, requirement, err)
                                                      : 0;
}
