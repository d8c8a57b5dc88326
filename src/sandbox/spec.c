#include "sandbox/spec.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

constexpr int MAX_ENV_FILE = 2 << 20;

static const struct resource_limit resources[] = {
    {"core", RLIMIT_CORE},         {"cpu", RLIMIT_CPU},
    {"data", RLIMIT_DATA},         {"fsize", RLIMIT_FSIZE},
    {"locks", RLIMIT_LOCKS},       {"memlock", RLIMIT_MEMLOCK},
    {"msgqueue", RLIMIT_MSGQUEUE}, {"nice", RLIMIT_NICE},
    {"nofile", RLIMIT_NOFILE},     {"nproc", RLIMIT_NPROC},
    {"rss", RLIMIT_RSS},           {"rtprio", RLIMIT_RTPRIO},
    {"rttime", RLIMIT_RTTIME},     {"sigpending", RLIMIT_SIGPENDING},
    {"stack", RLIMIT_STACK},
};

static bool parse_limit(const char *text, rlim_t *limit)
{
    uint64_t value = RLIM_INFINITY;
    bool valid =
        equal(text, "-1") || equal(text, "unlimited") || parse_number(text, INT64_MAX, &value);

    *limit = value;
    return valid;
}

int sandbox_add_limit(struct sandbox *sandbox, const char *text, struct error *err)
{
    autofree char *copy = xstrdup(text);
    char *hard = copy, *name = strsep(&hard, "="), *soft = strsep(&hard, ":");

    for (size_t i = 0; i < LENGTH(resources); i++) {
        struct resource_limit limit = resources[i];
        if (!equal(limit.name, name))
            continue;
        if (!soft || !parse_limit(soft, &limit.value.rlim_cur) ||
            !parse_limit(hard ? hard : soft, &limit.value.rlim_max))
            return fail(err, EINVAL, "expected %s=SOFT[:HARD], with numbers or -1", name);
        if (limit.value.rlim_cur > limit.value.rlim_max)
            return fail(err, EINVAL, "the soft limit is above the hard one");
        *array_append(sandbox->limits, sandbox->limit_count) = limit;
        return 0;
    }
    return fail(err, EINVAL, "'%s' is not a limit such as memlock, nofile or stack", name);
}

/* Returns how many nodes there are at `source` or directly in it. */
static size_t add_nodes(struct sandbox *sandbox, const char *source, const char *target, bool top)
{
    AUTO(strlist) names = {};
    struct error ignored;
    struct stat st;
    size_t count = 0;

    if (stat(source, &st) == 0 && (S_ISCHR(st.st_mode) || S_ISBLK(st.st_mode))) {
        edit_add(&sandbox->edits, EDIT_DEVICE, target, source);
        return 1;
    }
    if (top)
        directory_list(AT_FDCWD, source, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        autofree char *from = path_join(source, names.items[i]);
        autofree char *to = path_join(target, names.items[i]);
        count += add_nodes(sandbox, from, to, false);
    }
    return count;
}

int sandbox_add_device(struct sandbox *sandbox, const char *text, struct error *err)
{
    autofree char *copy = xstrdup(text);
    char *rest = copy, *source = strsep(&rest, ":");
    const char *target = rest && *rest == '/' ? strsep(&rest, ":") : source;

    if (*source != '/')
        return fail(err, EINVAL, "expected the path of a device%s",
                    strstr(text, "gpu=") ? "; GPUs are chosen with --gpus" : "");
    if (rest && (rest[strspn(rest, "rwm")] || !strchr(rest, 'r') || !strchr(rest, 'w')))
        return fail(err, ENOTSUP, "a device can only be given for both reading and writing");
    if (access(source, F_OK) < 0)
        return fail_errno(err, "cannot find %s", source);
    if (add_nodes(sandbox, source, target, true) == 0)
        return fail(err, EINVAL, "%s is not a device; -v mounts files", source);
    return 0;
}

int sandbox_add_variable(struct sandbox *sandbox, const char *text, struct error *err)
{
    if (!*text || *text == '=')
        return fail(err, EINVAL, "the variable has no name");
    if (!strchr(text, '=') && getenv(text))
        env_set(&sandbox->env, text, getenv(text));
    else
        env_put(&sandbox->env, text);
    return 0;
}

int sandbox_add_variables_from(struct sandbox *sandbox, const char *path, struct error *err)
{
    AUTO(buffer) text = {};
    size_t number = 0;

    if (file_read(AT_FDCWD, path, MAX_ENV_FILE, &text, err) < 0)
        return -1;
    if (strlen(text.data) != text.size)
        return fail(err, EINVAL, "it holds NUL bytes; save it as UTF-8");
    for (char *rest = text.data, *line; (line = next_line(&rest));) {
        number++;
        line += strspn(line, " \t");
        if (strchr(line, '\r'))
            return fail(err, EINVAL, "line %zu holds a carriage return; end lines in LF or CRLF",
                        number);
        if (!*line || *line == '#')
            continue;
        if (!strchr(line, '='))
            line = trim(line);
        if (strcspn(line, " \t") < strcspn(line, "="))
            return fail(err, EINVAL, "line %zu: expected NAME=VALUE, with no space before '='",
                        number);
        if (sandbox_add_variable(sandbox, line, err) < 0)
            return fail_within(err, "line %zu", number);
    }
    return 0;
}

void mount_clear(struct mount *mount)
{
    free(mount->source);
    free(mount->target);
    strlist_clear(&mount->options);
}

void sandbox_clear(struct sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->mount_count; i++)
        mount_clear(&sandbox->mounts[i]);
    strlist_clear(&sandbox->command);
    strlist_clear(&sandbox->env);
    strlist_clear(&sandbox->extra_hosts);
    edit_list_clear(&sandbox->edits);
    free(sandbox->directory);
    free(sandbox->hostname);
    free(sandbox->mounts);
    free(sandbox->ports);
    free(sandbox->limits);
}
