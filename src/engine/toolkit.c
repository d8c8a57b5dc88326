#include "engine/toolkit.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "gpu/request.h"

#define VISIBLE "accept-nvidia-visible-devices-"

constexpr int MAX_SETTINGS = 1 << 20;

/* As the toolkit chooses it. A rootless engine's user has one of their own. */
static char *choose_file()
{
    const char *named = getenv("NVIDIA_CTK_CONFIG_FILE_PATH"), *folder = getenv("XDG_CONFIG_HOME");
    autofree char *own =
        is_empty(folder) ? nullptr : path_join(folder, after_prefix(TOOLKIT_SETTINGS, "/etc/"));

    if (!is_empty(named))
        return xstrdup(named);
    return own && access(own, F_OK) == 0 ? take_pointer(own) : xstrdup(TOOLKIT_SETTINGS);
}

struct reader {
    const struct toml *toml;
    const char *mistyped; /* a key */
};

static json_object *get(struct reader *reader, const char *key, json_type type)
{
    json_object *value = toml_get(reader->toml, key, type);

    if (!value && toml_find(reader->toml, key))
        reader->mistyped = key;
    return value;
}

static void get_flag(struct reader *reader, const char *key, bool *flag)
{
    json_object *value = get(reader, key, json_type_boolean);

    if (value)
        *flag = json_object_get_boolean(value);
}

static const char *get_text(struct reader *reader, const char *key)
{
    return json_object_get_string(get(reader, key, json_type_string));
}

static int take_settings(struct reader *reader, struct toolkit *toolkit, struct error *err)
{
    const char *supported = get_text(reader, "supported-driver-capabilities");
    const char *root = get_text(reader, "nvidia-container-cli|root"),
               *swarm = get_text(reader, "swarm-resource");
    json_object *runtimes = get(reader, "nvidia-container-runtime|runtimes", json_type_array);

    get_flag(reader, VISIBLE "envvar-when-unprivileged", &toolkit->takes_variable);
    get_flag(reader, VISIBLE "as-volume-mounts", &toolkit->takes_mounts);
    get_flag(reader, "disable-require", &toolkit->skips_requirements);
    get_flag(reader, "features|disable-cuda-compat-lib-hook", &toolkit->skips_compat);
    get_flag(reader, "features|ignore-imex-channel-requests", &toolkit->skips_imex);
    toolkit->skips_compat |= equal(
        get_text(reader, "nvidia-container-runtime|modes|legacy|cuda-compat-mode"), "disabled");
    toolkit->only_by_cdi = equal(get_text(reader, "nvidia-container-runtime|mode"), "cdi");
    toolkit->driver_root = is_empty(root) || equal(root, "/") ? nullptr : xstrdup(root);
    strlist_split(&toolkit->swarm_variables, swarm ? swarm : "", ",");
    for (size_t i = 0; i < json_length(runtimes); i++)
        if (json_object_array_get_idx(runtimes, i))
            strlist_add(&toolkit->runtimes,
                        json_object_get_string(json_object_array_get_idx(runtimes, i)));
    if (reader->mistyped)
        return fail(err, EINVAL, "%s has a value of the wrong type", reader->mistyped);
    if (supported)
        toolkit->supported = 0;
    return supported ? capabilities_add(supported, &toolkit->supported, err) : 0;
}

int toolkit_take(struct toolkit *toolkit, const struct toml *toml, struct error *err)
{
    *toolkit = (struct toolkit){.takes_variable = true, .supported = EVERY_CAPABILITY};
    return take_settings(&(struct reader){toml}, toolkit, err);
}

int toolkit_read(struct toolkit *toolkit, struct error *err)
{
    autofree char *path = choose_file();
    AUTO(buffer) text = {};
    AUTO(toml) toml = {};

    if (file_read(AT_FDCWD, path, MAX_SETTINGS, &text, err) < 0
            ? err->code != ENOENT
            : toml_parse(text.data, text.size, path, &toml, err) < 0)
        return -1;
    return toolkit_take(toolkit, &toml, err) < 0 ? fail_within(err, "%s", path) : 0;
}

void toolkit_clear(struct toolkit *toolkit)
{
    free(take_pointer(toolkit->driver_root));
    strlist_clear(&toolkit->swarm_variables);
    strlist_clear(&toolkit->runtimes);
}
