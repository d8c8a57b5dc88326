#include "setup/file_state.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

constexpr int MAX_FILE = 4 << 20;
constexpr int DRAFT_DIGITS = 12;

int file_state_read(const struct host *host, const char *path, json_object **state,
                    struct error *err)
{
    autoclose int found = open_in_root(host->root, path, O_PATH | O_NOFOLLOW, 0);
    AUTO(buffer) text = {};
    struct stat st;

    *state = nullptr;
    if (found < 0 || fstat(found, &st) < 0)
        return errno == ENOENT ? 0 : fail_errno(err, "cannot read %s", path);
    if (S_ISLNK(st.st_mode)) {
        autofree char *target = link_read(found, "");
        *state = file_state_of_link(target);
        return 0;
    }
    if (!S_ISREG(st.st_mode))
        return fail(err, EINVAL, "%s is not a file; move it away", path);

    autoclose int file = open_in_root(host->root, path, O_RDONLY, 0);
    if (file < 0)
        return fail_errno(err, "cannot read %s", path);
    if (fd_read_all(file, path, MAX_FILE, &text, err) < 0)
        return -1;
    *state = json_object_new_object();
    json_object_object_add(*state, "text",
                           json_object_new_string_len(text.size ? text.data : "", (int)text.size));
    json_set_int(*state, "mode", st.st_mode & 07777);
    json_set_int(*state, "owner", st.st_uid);
    json_set_int(*state, "group", st.st_gid);
    return 0;
}

json_object *file_state_of_link(const char *target)
{
    json_object *state = json_object_new_object();

    json_set_string(state, "link", target);
    return state;
}

json_object *file_state_of_text(const char *text, json_object *model)
{
    json_object *state = json_object_new_object();

    json_set_string(state, "text", text);
    json_set_int(state, "mode", json_get_int(model, "mode", 0644));
    json_set_int(state, "owner", json_get_int(model, "owner", -1));
    json_set_int(state, "group", json_get_int(model, "group", -1));
    return state;
}

static bool agree_on(json_object *a, json_object *b, const char *key)
{
    return json_object_equal(json_object_object_get(a, key), json_object_object_get(b, key));
}

bool file_state_is_same(json_object *a, json_object *b)
{
    return agree_on(a, b, "link") && agree_on(a, b, "text") && agree_on(a, b, "mode");
}

bool file_state_is_private(json_object *state)
{
    return !(json_get_int(state, "mode", S_IROTH) & S_IROTH);
}

static int open_parent(const struct host *host, const char *path)
{
    autofree char *parent = path_parent(path);

    return open_in_root(host->root, *parent ? parent : "/", O_RDONLY | O_DIRECTORY, 0);
}

void missing_folders(const struct host *host, const char *path, struct strlist *folders)
{
    autofree char *parent = path_parent(path);

    if (!*parent || host_has(host, parent))
        return;
    strlist_add(folders, parent);
    missing_folders(host, parent, folders);
}

static int make_parents(const struct host *host, const char *path, struct error *err)
{
    AUTO(strlist) folders = {};

    missing_folders(host, path, &folders);
    for (size_t i = folders.count; i-- > 0;) {
        autoclose int parent = open_parent(host, folders.items[i]);
        if (parent < 0 || mkdirat(parent, path_name(folders.items[i]), 0755) < 0)
            return fail_errno(err, "cannot make the directory %s", folders.items[i]);
    }
    return 0;
}

void remove_empty_folders(const struct host *host, struct strlist *folders)
{
    strlist_sort(folders);
    for (size_t i = folders->count; i-- > 0;) {
        autoclose int parent = open_parent(host, folders->items[i]);
        unlinkat(parent, path_name(folders->items[i]), AT_REMOVEDIR);
    }
}

static int make_draft(int folder, const char *draft, json_object *state)
{
    json_object *text = json_get(state, "text", json_type_string);

    if (!text)
        return symlinkat(json_get_string(state, "link"), folder, draft);

    autoclose int fd = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 ||
        fd_write_all(fd, json_object_get_string(text), (size_t)json_object_get_string_len(text)) <
            0 ||
        (fchown(fd, (uid_t)json_get_int(state, "owner", -1),
                (gid_t)json_get_int(state, "group", -1)) < 0 &&
         geteuid() == 0) ||
        fchmod(fd, (mode_t)json_get_int(state, "mode", 0644)) < 0)
        return -1;
    return fsync(fd);
}

/* The folder is synced too, so that after a power cut no change is there without its record. */
int file_state_put(const struct host *host, const char *path, json_object *state, struct error *err)
{
    const char *name = path_name(path);
    char digits[DRAFT_DIGITS + 1];

    if (state && make_parents(host, path, err) < 0)
        return -1;
    file_state_sweep(host, path);
    random_hex(digits, DRAFT_DIGITS);

    autoclose int folder = open_parent(host, path);
    autofree char *draft = xasprintf(".%s.%s.tmp", name, digits);
    if (!state)
        return (folder < 0 || unlinkat(folder, name, 0) < 0) && errno != ENOENT
                   ? fail_errno(err, "cannot remove %s", path)
                   : 0;
    if (folder >= 0 && make_draft(folder, draft, state) == 0 &&
        renameat(folder, draft, folder, name) == 0 && fsync(folder) == 0)
        return 0;
    error_set_errno(err, "cannot write %s", path);
    unlinkat(folder, draft, 0);
    return -1;
}

void file_state_sweep(const struct host *host, const char *path)
{
    autoclose int folder = open_parent(host, path);
    autofree char *start = xasprintf(".%s.", path_name(path));
    AUTO(strlist) names = {};
    struct error ignored;

    directory_list(folder, ".", &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        const char *rest = after_prefix(names.items[i], start);
        if (rest && strspn(rest, "0123456789abcdef") == DRAFT_DIGITS &&
            equal(rest + DRAFT_DIGITS, ".tmp"))
            unlinkat(folder, names.items[i], 0);
    }
}
