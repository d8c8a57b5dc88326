#include "gpu/request.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

static const struct {
    const char *name;
    unsigned capabilities;
} capability_names[] = {
    {"compute", CAPABILITY_COMPUTE},
    {"utility", CAPABILITY_UTILITY},
    {"video", CAPABILITY_VIDEO | CAPABILITY_COMPUTE},
    {"graphics", CAPABILITY_GRAPHICS},
    {"display", CAPABILITY_DISPLAY | CAPABILITY_GRAPHICS},
    {"ngx", CAPABILITY_NGX},
    {"all", EVERY_CAPABILITY},
    {"compat32", 0}, /* many images list it; 32-bit libraries are not provided */
    {"gpu", 0},      /* Docker's word for the kind of device */
};

bool is_legacy_image(const struct strlist *env)
{
    return !is_empty(env_get(env, "CUDA_VERSION")) && is_empty(env_get(env, "NVIDIA_REQUIRE_CUDA"));
}

int capabilities_add(const char *list, unsigned *capabilities, struct error *err)
{
    AUTO(strlist) names = {};

    strlist_split(&names, list, ",");
    for (size_t i = 0; i < names.count; i++) {
        size_t known = 0;
        while (known < LENGTH(capability_names) &&
               !equal(capability_names[known].name, names.items[i]))
            known++;
        if (known == LENGTH(capability_names))
            return fail(err, EINVAL,
                        "'%s' is not a capability: all, compute, utility, video, graphics, display "
                        "or ngx",
                        names.items[i]);
        *capabilities |= capability_names[known].capabilities;
    }
    return 0;
}

static int set_count(struct gpu_wish *wish, const char *text, struct error *err)
{
    const char *free = equal(text, "free") ? "1" : after_prefix(text, "free:");
    uint64_t count = 0;

    if (wish->kind != WISH_DEFAULT)
        return fail(err, EINVAL, "give one count, or device=LIST");
    if (free ? !parse_number(free, UINT16_MAX, &count) || count == 0
             : !is_one_of(text, "all none -1") && !parse_number(text, UINT16_MAX, &count))
        return fail(err, EINVAL, "expected all, none, a count, free[:COUNT], or device=LIST");
    wish->kind = free                        ? WISH_FREE
                 : is_one_of(text, "all -1") ? WISH_ALL
                 : count > 0                 ? WISH_COUNT
                                             : WISH_NONE;
    wish->count = count;
    return 0;
}

/* A field with no key goes on with the list before it, which spares Docker's inner quotes. */
static int add_field(struct gpu_wish *wish, char *field, const char **key, struct error *err)
{
    char *value = field;

    if (strchr(field, '='))
        *key = strsep(&value, "=");
    else if (!is_one_of(*key, "device capabilities"))
        *key = "count";
    if (equal(*key, "count"))
        return set_count(wish, value, err);
    if (equal(*key, "capabilities"))
        return capabilities_add(value, &wish->capabilities, err);
    if (equal(*key, "driver") && equal(value, "nvidia"))
        return 0;
    if (!equal(*key, "device"))
        return fail(err, EINVAL, "%s=%s is not supported", *key, value);
    if (wish->kind != WISH_DEFAULT && wish->kind != WISH_DEVICES)
        return fail(err, EINVAL, "give one count, or device=LIST");
    wish->kind = WISH_DEVICES;
    strlist_split(&wish->devices, value, ",");
    return wish->devices.count > 0 ? 0 : fail(err, EINVAL, "device= names no GPU");
}

static int parse_option(const char *text, struct gpu_wish *wish, struct error *err)
{
    AUTO(strlist) fields = {};
    const char *key = nullptr;

    if (!strlist_split_csv(&fields, text))
        return fail(err, EINVAL, "a quote is not closed");
    for (size_t i = 0; i < fields.count; i++)
        if (add_field(wish, trim(fields.items[i]), &key, err) < 0)
            return -1;
    if (wish->kind == WISH_DEFAULT) /* as in Docker */
        return set_count(wish, "1", err);
    if (strlist_contains(&wish->devices, "all") || strlist_contains(&wish->devices, "none"))
        wish->kind = strlist_contains(&wish->devices, "all") ? WISH_ALL : WISH_NONE;
    return 0;
}

int capabilities_of_image(const struct strlist *env, unsigned supported, unsigned *capabilities,
                          struct error *err)
{
    const char *listed = env_get(env, "NVIDIA_DRIVER_CAPABILITIES");

    *capabilities = 0;
    if (is_empty(listed))
        *capabilities = !listed && is_legacy_image(env) ? EVERY_CAPABILITY
                                                        : CAPABILITY_COMPUTE | CAPABILITY_UTILITY;
    else if (capabilities_add(listed, capabilities, err) < 0)
        return fail_within(err, "NVIDIA_DRIVER_CAPABILITIES");
    else if (*capabilities & ~supported && !strstr(listed, "all"))
        return fail(
            err, EPERM,
            "NVIDIA_DRIVER_CAPABILITIES=%s asks for more than supported-driver-capabilities allows",
            listed);
    *capabilities &= supported;
    return 0;
}

int gpu_wish_parse(const char *gpus, const struct strlist *env, struct gpu_wish *wish,
                   struct error *err)
{
    if (gpus && parse_option(gpus, wish, err) < 0)
        return fail_within(err, "--gpus %s", gpus);
    if (wish->capabilities || wish->kind == WISH_NONE)
        return 0;
    return capabilities_of_image(env, EVERY_CAPABILITY, &wish->capabilities, err);
}

void gpu_wish_clear(struct gpu_wish *wish)
{
    strlist_clear(&wish->devices);
}
