#include "sandbox/mount_options.h"

#include <inttypes.h>
#include <strings.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

static struct mount *new_mount(struct sandbox *sandbox, enum mount_kind kind)
{
    struct mount *mount = array_append(sandbox->mounts, sandbox->mount_count);

    mount->kind = kind;
    mount->flags = MS_NOEXEC;
    return mount;
}

/* For the newest mount. */
static int set_target(struct sandbox *sandbox, const char *target, struct error *err)
{
    struct mount *mount = &sandbox->mounts[sandbox->mount_count - 1];
    autofree char *clean = path_clean(target ? target : "");

    if (!target || *target != '/' || !*clean)
        return fail(err, EINVAL, "the path in the container must be absolute, and not /");
    mount->target = xasprintf("/%s", clean);
    for (const struct mount *other = sandbox->mounts; other < mount; other++)
        if (equal(other->target, mount->target))
            return fail(err, EINVAL, "something else is mounted at %s", mount->target);
    return 0;
}

/* Hints for SELinux or macOS, which change nothing here, and the propagation that we have. */
static bool changes_nothing(const char *option)
{
    return is_one_of(option, "z Z cached delegated consistent default private rprivate");
}

int sandbox_add_volume(struct sandbox *sandbox, const char *text, struct error *err)
{
    autofree char *copy = xstrdup(text);
    char *rest = copy, *source = strsep(&rest, ":"), *target = strsep(&rest, ":");
    bool is_path = target && (*source == '/' || *source == '.');
    struct mount *mount = new_mount(sandbox, is_path ? MOUNT_BIND : MOUNT_VOLUME);
    AUTO(strlist) options = {};

    if (!target)
        return set_target(sandbox, source, err);
    if (!*source || (!is_path && strchr(source, '/')))
        return fail(err, EINVAL, "the host's path must start with / or ./");
    mount->source = xstrdup(source);
    mount->makes_source = true;
    strlist_split(&options, rest ? rest : "", ",");
    for (size_t i = 0; i < options.count; i++) {
        const char *option = options.items[i];
        mount->read_only |= equal(option, "ro");
        mount->stays_empty |= equal(option, "nocopy");
        if (!is_one_of(option, "ro rw nocopy") && !changes_nothing(option))
            return fail(err, EINVAL, "'%s' is not supported; expected SOURCE:TARGET[:ro]", option);
    }
    return set_target(sandbox, target, err);
}

void sandbox_add_image_volume(struct sandbox *sandbox, const char *target)
{
    struct error ignored;

    new_mount(sandbox, MOUNT_VOLUME);
    if (set_target(sandbox, target, &ignored) < 0)
        free(sandbox->mounts[--sandbox->mount_count].target);
}

static int add_tmpfs_option(struct mount *mount, const char *key, const char *value,
                            struct error *err)
{
    uint64_t size;

    if (equal(key, "size") && value && parse_size(value, &size))
        strlist_adopt(&mount->options, xasprintf("size=%" PRIu64, size));
    else if (is_one_of(key, "size mode nr_inodes") && !is_empty(value) &&
             !value[strspn(value, "0123456789kmg%")])
        strlist_adopt(&mount->options, xasprintf("%s=%s", key, value));
    else if (is_one_of(key, "exec noexec"))
        mount->flags = equal(key, "noexec") ? MS_NOEXEC : 0;
    else if (is_one_of(key, "ro rw"))
        mount->read_only = equal(key, "ro");
    else if (!is_one_of(key, "nosuid nodev uid gid")) /* the one user owns everything anyway */
        return fail(err, EINVAL, "'%s%s%s' is not an option of a tmpfs", key, value ? "=" : "",
                    value ? value : "");
    return 0;
}

int sandbox_add_tmpfs(struct sandbox *sandbox, const char *text, struct error *err)
{
    autofree char *copy = xstrdup(text);
    char *rest = copy, *target = strsep(&rest, ":");
    struct mount *mount = new_mount(sandbox, MOUNT_TMPFS);

    for (char *value; (value = strsep(&rest, ","));) {
        const char *key = strsep(&value, "=");
        if (*key && add_tmpfs_option(mount, key, value, err) < 0)
            return -1;
    }
    return set_target(sandbox, target, err);
}

static int set_kind(struct mount *mount, const char *type, struct error *err)
{
    static const char *const names[] = {
        [MOUNT_BIND] = "bind", [MOUNT_VOLUME] = "volume", [MOUNT_TMPFS] = "tmpfs"};

    for (size_t i = 0; i < LENGTH(names); i++) {
        if (strcasecmp(type, names[i]) == 0) {
            mount->kind = (enum mount_kind)i;
            return 0;
        }
    }
    return fail(err, EINVAL, "the type must be bind, volume or tmpfs, not '%s'", type);
}

static int add_field(struct mount *mount, char *value, const char **target, struct error *err)
{
    const char *key = lower_case(strsep(&value, "="));
    bool on = true;

    if (is_one_of(key, "readonly ro volume-nocopy") && (!value || parse_flag(value, &on))) {
        *(equal(key, "volume-nocopy") ? &mount->stays_empty : &mount->read_only) = on;
        return 0;
    }
    if (!value)
        return fail(err, EINVAL, "expected KEY=VALUE, not '%s'", key);
    if (equal(key, "type"))
        return set_kind(mount, value, err);
    if (is_one_of(key, "tmpfs-size tmpfs-mode"))
        return add_tmpfs_option(mount, after_prefix(key, "tmpfs-"), value, err);
    if (is_one_of(key, "source src")) {
        free(mount->source);
        mount->source = xstrdup(value);
    } else if (is_one_of(key, "target destination dst")) {
        *target = value;
    } else if (!is_one_of(key, "consistency bind-propagation") || !changes_nothing(value)) {
        return fail(err, EINVAL, "'%s=%s' is not supported", key, value);
    }
    return 0;
}

int sandbox_add_mount(struct sandbox *sandbox, const char *text, struct error *err)
{
    struct mount *mount = new_mount(sandbox, MOUNT_VOLUME);
    AUTO(strlist) fields = {};
    const char *target = nullptr;

    if (!strlist_split_csv(&fields, text))
        return fail(err, EINVAL, "a quote is not closed");
    for (size_t i = 0; i < fields.count; i++)
        if (add_field(mount, fields.items[i], &target, err) < 0)
            return -1;
    if (mount->kind == MOUNT_BIND && is_empty(mount->source))
        return fail(err, EINVAL, "a bind mount needs a source");
    if (mount->kind == MOUNT_TMPFS ? mount->source != nullptr : mount->options.count > 0)
        return fail(err, EINVAL, "a tmpfs takes no source, and only a tmpfs takes tmpfs- options");
    return set_target(sandbox, target, err);
}
