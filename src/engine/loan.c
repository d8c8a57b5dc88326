#include "engine/loan.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "engine/traces.h"
#include "sandbox/generated.h"

/* What an edit stands in for waits here, where the container's own /dev hides it. */
#define ASIDE "/dev/.gpubox-"

constexpr int MAX_LENT_FILE = 32 << 20;

/* A path's directory, which gets its times back when this goes out of scope. */
struct visit {
    int dir;
    const char *name;
    struct stat before;
};

static struct visit visit(const struct tree *root, const char *path)
{
    autofree char *parent = path_parent(path);
    struct visit visit = {open_in_root(root->layers[0], parent, O_RDONLY | O_DIRECTORY, 0),
                          path_name(path)};

    fstat(visit.dir, &visit.before);
    return visit;
}

static void visit_clear(struct visit *visit)
{
    int saved = errno;

    futimens(visit->dir, (struct timespec[]){visit->before.st_atim, visit->before.st_mtim});
    close_fd(&visit->dir);
    errno = saved;
}

static int move(const struct tree *root, const char *from, const char *to)
{
    AUTO(visit) source = visit(root, from);
    AUTO(visit) target = visit(root, to);

    return renameat(source.dir, source.name, target.dir, target.name);
}

int erase_keeping_times(const struct tree *root, const char *path, int flags)
{
    AUTO(visit) place = visit(root, path);

    return unlinkat(place.dir, place.name, flags);
}

/* Text that differs once the file has been replaced or written to; null if there is none. */
static char *fingerprint(const struct tree *root, const char *path)
{
    autoclose int file = tree_find(root, path, O_NOFOLLOW);
    AUTO(buffer) content = {};
    struct error ignored;
    struct statx st;

    if (file < 0 || statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &st) < 0)
        return nullptr;
    if (S_ISREG(st.stx_mode))
        tree_read(root, path, MAX_LENT_FILE, &content, &ignored);

    autofree char *hex = xcalloc(content.size + 1, 2);
    format_hex(hex, content.data, content.size);
    return xasprintf("%llu %lld.%u %llx", (unsigned long long)st.stx_ino,
                     (long long)st.stx_btime.tv_sec, st.stx_btime.tv_nsec,
                     (unsigned long long)text_hash(hex));
}

static bool is_lent(json_object *journal, const char *path)
{
    for (size_t i = 0; i < json_length(journal); i++)
        if (equal(json_get_string(json_object_array_get_idx(journal, i), "path"), path))
            return true;
    return false;
}

static int lend(const struct tree *root, const struct edit *edit, json_object *journal,
                struct error *err);

static int lend_parent(const struct tree *root, const char *path, json_object *journal,
                       struct error *err)
{
    autofree char *parent = path_parent(path);

    return *parent ? lend(root, &(struct edit){EDIT_DIRECTORY, parent}, journal, err) : 0;
}

static int lend(const struct tree *root, const struct edit *edit, json_object *journal,
                struct error *err)
{
    autofree char *path = tree_resolve(root, edit->path, O_NOFOLLOW);
    autofree char *aside = xasprintf(ASIDE "%zu", json_length(journal));
    struct stat st;
    bool is_taken = path && tree_stat(root, path, O_NOFOLLOW, &st) == 0;

    if (is_lent(journal, path))
        return 0;
    if (is_taken && !S_ISLNK(st.st_mode) && edit->kind != EDIT_LINK && edit->kind != EDIT_FILE)
        return 0; /* it can be mounted on */
    if (!path || (is_taken && move(root, path, aside) < 0))
        return fail_errno(err, "cannot put %s into the container", edit->path);
    if (lend_parent(root, path, journal, err) < 0)
        return -1;

    AUTO(visit) place = visit(root, path);
    if (make_edit(place.dir, place.name, edit) < 0)
        return fail_errno(err, "cannot put %s into the container", edit->path);

    json_object *note = json_object_new_object();
    autofree char *made = fingerprint(root, path);
    json_set_string(note, "path", path);
    json_set_string(note, "made", made);
    json_set_string(note, "aside", is_taken ? aside : nullptr);
    json_set_flag(note, "directory", edit->kind == EDIT_DIRECTORY || edit->is_directory);
    json_object_array_add(journal, note);
    return 0;
}

int loan_begin(const struct tree *root, const struct edit_list *edits, json_object *journal,
               struct error *err)
{
    mode_t mask = umask(0);
    int result = 0;

    mkdirat(root->layers[0], "dev", 0755);                 /* as the runtime would */
    for (size_t i = edits->count; i-- > 0 && result == 0;) /* of two edits, the later counts */
        if (!is_on_own_mount(edits->items[i].path))
            result = lend(root, &edits->items[i], journal, err);
    umask(mask);
    return result;
}

/* ldconfig links each library to its soname, which may not be the one that we know. */
static void erase_links_to(const struct tree *root, const char *path)
{
    autofree char *folder = path_parent(path);
    const char *name = path_name(path), *version = strstr(name, ".so.");
    AUTO(strlist) names = {};
    struct error ignored;

    if (!version || !strchr(version + strlen(".so."), '.'))
        return;
    tree_list(root, folder, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        autofree char *other = path_join(folder, names.items[i]);

        if (strncmp(names.items[i], name, (size_t)(version - name) + 1) == 0 &&
            is_stray_driver_link(root, other))
            erase_keeping_times(root, other, 0);
    }
}

static int take_back(const struct tree *root, json_object *note)
{
    const char *path = json_get_string(note, "path"), *aside = json_get_string(note, "aside");
    autofree char *found = fingerprint(root, path);

    if (!equal(found, json_get_string(note, "made")))
        return aside ? erase_keeping_times(root, aside, 0) : 0;
    if (erase_keeping_times(root, path, json_get_flag(note, "directory") ? AT_REMOVEDIR : 0) < 0)
        return errno == ENOTEMPTY ? 0 : -1;
    erase_links_to(root, path);
    return 0;
}

static int put_back(const struct tree *root, json_object *note)
{
    const char *aside = json_get_string(note, "aside");

    return !aside || move(root, aside, json_get_string(note, "path")) == 0 || errno == ENOENT ? 0
                                                                                              : -1;
}

/* The image's own links come back last, so that none is taken for ldconfig's. */
int loan_end(const struct tree *root, json_object *journal, struct error *err)
{
    int (*const passes[])(const struct tree *, json_object *) = {take_back, put_back};

    for (size_t pass = 0; pass < LENGTH(passes); pass++) {
        for (size_t i = json_length(journal); i-- > 0;) {
            json_object *note = json_object_array_get_idx(journal, i);

            if (passes[pass](root, note) < 0)
                return fail_errno(err, "cannot take %s out again", json_get_string(note, "path"));
        }
    }
    return 0;
}
