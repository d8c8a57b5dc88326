#include "build/owners.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "layer/layer.h"
#include "layer/pack.h"
#include "layer/tar.h"

constexpr mode_t SET_ID = S_ISUID | S_ISGID;

struct original {
    char *path;
    size_t order;                 /* of several for one path, the last counts */
    struct archive_entry *header; /* Null for root's file with nothing special about it */
};

static bool is_special(struct archive_entry *header)
{
    return archive_entry_uid(header) != 0 || archive_entry_gid(header) != 0 ||
           (archive_entry_perm(header) & SET_ID) || archive_entry_xattr_count(header) > 0;
}

static void add_original(struct owners *owners, struct archive_entry *header)
{
    const char *name = archive_entry_pathname(header);
    bool special = is_special(header);
    /* A tar may reach it through a link. Following those for every file would take seconds. */
    autofree char *resolved = special ? tree_resolve(owners->files, name, O_NOFOLLOW) : nullptr;
    size_t order = owners->count;

    *array_append(owners->items, owners->count) =
        (struct original){path_clean(resolved ? resolved : name), order,
                          special ? must_allocate(archive_entry_clone(header)) : nullptr};
}

static int read_layer(const struct store *store, const char *key, struct owners *owners,
                      struct error *err)
{
    autostream struct stream *source = layer_open_tar(store, key, true, &(uint64_t){}, err);
    AUTO(tar) tar = {};
    struct archive_entry *header;
    int more;

    if (!source || tar_open(&tar, source, nullptr, UINT64_MAX, err) < 0)
        return -1;
    while ((more = tar_next(&tar, &header, err)) > 0)
        add_original(owners, header);
    return more;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct original *)a)->path, ((const struct original *)b)->path);
}

static int by_path_and_order(const void *a, const void *b)
{
    const struct original *first = a, *second = b;
    int order = by_path(a, b);

    return order ? order : (first->order > second->order) - (first->order < second->order);
}

int owners_read(const struct store *store, const struct image *image, const struct tree *files,
                struct owners *owners, struct error *err)
{
    owners->files = files;
    for (size_t i = 0; i < image->layers.count; i++)
        if (read_layer(store, image->layers.items[i], owners, err) < 0)
            return fail_within(err, "layer %.12s", image->layers.items[i]);
    if (owners->count > 0)
        qsort(owners->items, owners->count, sizeof *owners->items, by_path_and_order);
    return 0;
}

static struct archive_entry *find_special(const struct owners *owners, char *path)
{
    const struct original wanted = {path}, *end = owners->items + owners->count;
    const struct original *found =
        owners->count ? bsearch(&wanted, owners->items, owners->count, sizeof wanted, by_path)
                      : nullptr;

    while (found && found + 1 < end && equal(found[1].path, path))
        found++;
    return found ? found->header : nullptr;
}

static void copy_capabilities(struct archive_entry *from, struct archive_entry *to)
{
    const char *name;
    const void *value;
    size_t size;

    archive_entry_xattr_reset(from);
    while (archive_entry_xattr_next(from, &name, &value, &size) == ARCHIVE_OK)
        if (equal(name, "security.capability"))
            archive_entry_xattr_add_entry(to, name, value, size);
}

/* With `is_stripped`, the header is of a file in the store, which keeps no privileges. */
static void restore(const struct owners *owners, struct archive_entry *header, bool is_stripped)
{
    autofree char *path = path_clean(archive_entry_pathname(header));
    mode_t type = archive_entry_hardlink(header) ? S_IFREG : archive_entry_filetype(header);
    struct stat st;

    if (tree_stat(owners->files, path, O_NOFOLLOW, &st) < 0 || (st.st_mode & S_IFMT) != type)
        return;

    struct archive_entry *old = find_special(owners, path);
    archive_entry_set_uid(header, old ? archive_entry_uid(old) : 0);
    archive_entry_set_gid(header, old ? archive_entry_gid(old) : 0);
    archive_entry_set_uname(header, nullptr);
    archive_entry_set_gname(header, nullptr);
    if (!old || !is_stripped)
        return;
    if (archive_entry_perm(header) == (st.st_mode & 07777))
        archive_entry_set_perm(header,
                               archive_entry_perm(header) | (archive_entry_perm(old) & SET_ID));
    if (archive_entry_size(header) == st.st_size && archive_entry_mtime(header) == st.st_mtime)
        copy_capabilities(old, header);
}

void owners_restore(const struct owners *owners, struct archive_entry *header)
{
    restore(owners, header, true);
}

struct rewriting {
    const struct owners *owners;
    struct stream *source;
};

static int rewrite_entries(struct archive *out, const struct owners *owners, struct tar *tar,
                           struct error *err)
{
    struct archive_entry *header;
    struct slice piece;
    int more;

    while ((more = tar_next(tar, &header, err)) > 0) {
        restore(owners, header, false);
        if (pack_header(out, header, err) < 0)
            return -1;
        while ((more = tar_next_piece(tar, 0, &piece, &(uint64_t){}, err)) > 0)
            if (pack_content(out, piece.data, piece.size, err) < 0)
                return -1;
        if (more < 0)
            return -1;
    }
    return more < 0 ? -1 : tar_finish(tar, err);
}

static int rewrite(struct archive *out, void *context, struct error *err)
{
    autofree struct rewriting *rewriting = context;
    autostream struct stream *source = rewriting->source;
    AUTO(tar) tar = {};

    if (tar_open(&tar, source, nullptr, UINT64_MAX, err) < 0)
        return -1;
    return rewrite_entries(out, rewriting->owners, &tar, err);
}

struct stream *owners_restore_all(const struct owners *owners, struct stream *tar)
{
    struct rewriting *rewriting = xmalloc(sizeof *rewriting);

    *rewriting = (struct rewriting){owners, tar};
    return stream_from_packer(rewrite, rewriting);
}

void owners_clear(struct owners *owners)
{
    for (size_t i = 0; i < owners->count; i++) {
        free(owners->items[i].path);
        archive_entry_free(owners->items[i].header);
    }
    free(owners->items);
    *owners = (struct owners){};
}
