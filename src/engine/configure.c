#include "engine/configure.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "engine/settings_file.h"

#define RUNC_SHIM "io.containerd.runc.v2"

enum {
    MAX_SETTINGS = 4 << 20
};

const char *engine_settings_path(const char *engine)
{
    return equal(engine, "docker")       ? "/etc/docker/daemon.json"
           : equal(engine, "containerd") ? "/etc/containerd/config.toml"
           : equal(engine, "crio")       ? "/etc/crio/crio.conf.d/99-nvidia.toml"
                                         : NULL;
}

/* `changes` has the values to set, by their keys. */
static void want(json_object *changes, const char *table, const char *key, json_object *value)
{
    autofree char *full = xasprintf("%s%s%s", table, *table ? "|" : "", key);

    json_object_object_add(changes, full, value);
}

static void want_text(json_object *changes, const char *table, const char *key, const char *text)
{
    want(changes, table, key, json_object_new_string(text));
}

static void plan_docker(const struct configuration *wanted, json_object *changes)
{
    autofree char *runtime = xasprintf("runtimes|%s", wanted->name);

    want_text(changes, runtime, "path", wanted->program);
    if (wanted->as_default)
        want_text(changes, "", "default-runtime", wanted->name);
    if (wanted->enables_cdi)
        want(changes, "features", "cdi", json_object_new_boolean(true));
}

/* The new runtime starts as a copy of runc's, whose SystemdCgroup Kubernetes depends on. And in
 * containerd 1, a file that names any runtime loses the built-in runc. */
static void plan_containerd(const struct configuration *wanted, const struct settings_file *file,
                            json_object *changes)
{
    int64_t version = file->toml.count ? json_object_get_int64(settings_get(file, "version")) : 2;
    const char *plugin = version >= 3   ? "plugins|io.containerd.cri.v1.runtime"
                         : version == 2 ? "plugins|io.containerd.grpc.v1.cri"
                                        : "plugins|cri";
    autofree char *runc = xasprintf("%s|containerd|runtimes|runc|", plugin);
    autofree char *runtime = xasprintf("%s|containerd|runtimes|%s", plugin, wanted->name);
    autofree char *own_type = xasprintf("%s|runtime_type", runtime);
    bool is_new = !settings_get(file, own_type), has_runc = false;

    if (file->toml.count == 0)
        want(changes, "", "version", json_object_new_int64(version));
    if (is_new)
        want_text(changes, runtime, "runtime_type", RUNC_SHIM);
    for (size_t i = 0; i < file->toml.count; i++) {
        const struct toml_entry *entry = &file->toml.entries[i];
        const char *key = after_prefix(entry->key, runc);

        has_runc |= equal(key, "runtime_type");
        if (key && entry->value && is_new)
            want(changes, runtime, key, json_object_get(entry->value));
    }
    want_text(changes, runtime, "options|BinaryName", wanted->program);
    if (!has_runc && is_new)
        want_text(changes, plugin, "containerd|runtimes|runc|runtime_type", RUNC_SHIM);
    if (wanted->as_default)
        want_text(changes, plugin, "containerd|default_runtime_name", wanted->name);
    if (wanted->enables_cdi)
        want(changes, plugin, "enable_cdi", json_object_new_boolean(true));
}

static void plan_crio(const struct configuration *wanted, json_object *changes)
{
    autofree char *runtime = xasprintf("crio|runtime|runtimes|%s", wanted->name);

    want_text(changes, runtime, "runtime_path", wanted->program);
    want_text(changes, runtime, "runtime_type", "oci");
    if (wanted->as_default)
        want_text(changes, "crio|runtime", "default_runtime", wanted->name);
}

static json_object *plan(const struct configuration *wanted, const struct settings_file *file)
{
    json_object *changes = json_object_new_object();

    if (equal(wanted->engine, "docker"))
        plan_docker(wanted, changes);
    else if (equal(wanted->engine, "containerd"))
        plan_containerd(wanted, file, changes);
    else
        plan_crio(wanted, changes);
    return changes;
}

static int apply(const struct configuration *wanted, struct settings_file *file, struct error *err)
{
    autojson json_object *changes = plan(wanted, file);

    json_object_object_foreach (changes, key, value)
        if (settings_set(file, key, value, err) < 0)
            return -1;
    return 0;
}

static bool is_same(const struct settings_file *a, const struct settings_file *b)
{
    if (!a->is_toml)
        return json_object_equal(a->json, b->json);
    return strcmp(a->text.data, b->text.data) == 0 ||
           (after_prefix(a->text.data, b->text.data) &&
            is_one_of(a->text.data + b->text.size, "\n \r\n"));
}

/* Each setting that still has our value gets its old one back, so later edits stay. A version that
 * we added stays too, if other settings now rest on it. */
static int undo(const struct configuration *wanted, struct settings_file *file,
                const struct settings_file *original, struct error *err)
{
    struct configuration widest = *wanted;

    widest.as_default = widest.enables_cdi = true;

    autojson json_object *changes = plan(&widest, original);
    json_object_object_foreach (changes, key, value) {
        bool is_ours = json_object_equal(settings_get(file, key), value) ||
                       (json_object_is_type(value, json_type_string) &&
                        equal(json_object_get_string(value), wanted->program));
        if (is_ours && !equal(key, "version") &&
            settings_set(file, key, settings_get(original, key), err) < 0)
            return -1;
    }
    if (settings_tidy(file, original, err) < 0 ||
        (file->toml.count == 1 && original->toml.count == 0 &&
         settings_set(file, "version", NULL, err) < 0))
        return -1;
    return is_same(file, original)
               ? settings_parse(file, original->text.data, original->text.size, err)
               : 0;
}

/* Returns whether the file is there. */
static int load(struct settings_file *file, struct error *err)
{
    AUTO(buffer) text = {0};
    bool exists = file_read(AT_FDCWD, file->name, MAX_SETTINGS, &text, err) == 0;

    if (!exists && err->code != ENOENT)
        return -1;
    return settings_parse(file, exists ? text.data : "", text.size, err) < 0 ? -1 : exists;
}

/* It may hold a password, so it gets the mode and the owner of `model`. */
static int store(const char *path, const struct buffer *text, const char *model, struct error *err)
{
    struct stat st = {.st_mode = 0644, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1};
    autofree char *folder = path_parent(path);

    stat(model, &st);
    if ((*folder && make_directories(AT_FDCWD, folder, 0755, err) < 0) ||
        file_replace(AT_FDCWD, path, text->data, text->size, st.st_mode & 0777, err) < 0)
        return -1;
    return chown(path, st.st_uid, st.st_gid) < 0 && geteuid() == 0
               ? fail_errno(err, "cannot write %s", path)
               : 0;
}

int configure_engine(const struct configuration *wanted, struct buffer *result, struct error *err)
{
    autofree char *real = realpath(wanted->path, NULL);
    const char *path = real ? real : wanted->path;
    autofree char *backup_path = xasprintf("%s" BACKUP_SUFFIX, path);
    AUTO(settings_file) file = {path, !equal(wanted->engine, "docker")};
    AUTO(settings_file) backup = {backup_path, file.is_toml};
    AUTO(buffer) before = {0};
    int has_backup = load(&file, err) < 0 ? -1 : load(&backup, err);

    if (has_backup < 0)
        return -1;
    buffer_add(&before, file.text.data, file.text.size);
    if (wanted->undo ? has_backup && undo(wanted, &file, &backup, err) < 0
                     : apply(wanted, &file, err) < 0)
        return -1;
    buffer_add(result, file.text.data, file.text.size);

    bool differs = !equal(before.data, file.text.data);
    if (wanted->dry_run)
        return differs;
    if (differs && ((!has_backup && store(backup_path, &before, path, err) < 0) ||
                    (file.text.size > 0 && store(path, &file.text, path, err) < 0)))
        return -1;
    if ((differs && file.text.size == 0 && unlink(path) < 0) ||
        (wanted->undo && has_backup && unlink(backup_path) < 0))
        return fail_errno(err, "cannot restore %s", path);
    return differs;
}
