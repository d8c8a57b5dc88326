#include "layer/share.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "store/item.h"

constexpr int LARGE = 2 << 20;
constexpr int COMPARE_STEP = 256 << 10;

/* One of the new layer's files or hard links. */
struct name {
    const struct entry *entry;
    ino_t inode;
    bool shared;
};

struct sharing {
    int layer;
    struct name *files, *links;
    size_t file_count, link_count;
    ino_t *taken; /* two files of one layer must never become one */
    size_t taken_count;
};

static void sharing_clear(struct sharing *sharing)
{
    free(sharing->files);
    free(sharing->links);
    free(sharing->taken);
}

static bool is_large(const struct entry *entry)
{
    return entry->kind == ENTRY_FILE && entry->size >= LARGE && !entry->has_xattrs;
}

/* The checksum only picks candidates. An image can forge one, so the bytes decide. */
static bool have_same_bytes(int first, int second)
{
    autofree char *bytes = xmalloc(2 * COMPARE_STEP);

    for (off_t offset = 0;; offset += COMPARE_STEP) {
        ssize_t got = pread(first, bytes, COMPARE_STEP, offset);
        if (got < 0 || pread(second, bytes + COMPARE_STEP, COMPARE_STEP, offset) != got ||
            memcmp(bytes, bytes + COMPARE_STEP, (size_t)got) != 0)
            return false;
        if (got < COMPARE_STEP)
            return true;
    }
}

static ino_t inode_of(int layer, const struct entry *entry)
{
    autoclose int fd = entry_open(layer, entry, O_PATH);
    struct stat st;

    return fd >= 0 && fstat(fd, &st) == 0 ? st.st_ino : 0;
}

static int relink(int layer, const struct entry *entry, int source)
{
    autofree char *path = path_join(TREE, entry->path), *parent_path = path_parent(path);
    autoclose int parent = open_without_links(layer, parent_path, O_PATH, 0);

    if (parent < 0 || linkat(AT_FDCWD, fd_path(source).text, layer, "link", AT_SYMLINK_FOLLOW) < 0)
        return -1;
    return renameat(layer, "link", parent, path_name(path));
}

static bool reflink(int file, int source, const struct entry *entry)
{
    bool opened_up = fchmod(file, S_IRUSR | S_IWUSR) == 0;
    autoclose int writable = open(fd_path(file).text, O_WRONLY | O_CLOEXEC);
    bool cloned = writable >= 0 && ioctl(writable, FICLONE, source) == 0;

    if (opened_up)
        fchmod(file, entry->mode);
    futimens(file, (struct timespec[]){entry->mtime, entry->mtime});
    return cloned;
}

static int share_file(struct sharing *sharing, struct name *name, int other_layer,
                      const struct entry *other)
{
    autoclose int file = entry_open(sharing->layer, name->entry, O_RDONLY);
    autoclose int source = entry_open(other_layer, other, O_RDONLY);
    struct stat st;

    if (file < 0 || source < 0 || fstat(source, &st) < 0 || !have_same_bytes(file, source))
        return 0;
    if ((name->shared = reflink(file, source, name->entry)) ||
        (st.st_mode & 07777) != name->entry->mode)
        return 0;
    for (size_t i = 0; i < sharing->taken_count; i++)
        if (sharing->taken[i] == st.st_ino)
            return 0;
    if (relink(sharing->layer, name->entry, source) < 0)
        return errno == EMLINK || errno == ENOENT ? 0 : -1;
    name->shared = true;
    *array_append(sharing->taken, sharing->taken_count) = st.st_ino;
    for (size_t i = 0; i < sharing->link_count; i++) {
        struct name *link = &sharing->links[i];
        if (!link->inode)
            link->inode = inode_of(sharing->layer, link->entry);
        if (link->inode == name->inode && relink(sharing->layer, link->entry, source) < 0)
            return -1;
    }
    return 0;
}

static int by_content(const void *a, const void *b)
{
    const struct entry *first = ((const struct name *)a)->entry;
    const struct entry *second = ((const struct name *)b)->entry;

    if (first->size != second->size)
        return first->size < second->size ? -1 : 1;
    return (first->checksum > second->checksum) - (first->checksum < second->checksum);
}

static int share_with_layer(struct sharing *sharing, const struct store *store, const char *key)
{
    autoclose int other = item_hold(store, LAYERS, key);
    AUTO(inventory) offered = {};
    struct name *end = sharing->files + sharing->file_count;
    struct error ignored;

    if (other < 0 || inventory_read(other, LARGE_FILES, &offered, &ignored) < 0)
        return 0;
    for (size_t i = 0; i < offered.count; i++) {
        struct name wanted = {offered.items[i]};
        struct name *match =
            bsearch(&wanted, sharing->files, sharing->file_count, sizeof wanted, by_content);

        while (match && match > sharing->files && by_content(match - 1, &wanted) == 0)
            match--;
        while (match && match < end && match->shared)
            match++;
        if (match && match < end && by_content(match, &wanted) == 0 &&
            share_file(sharing, match, other, wanted.entry) < 0)
            return -1;
    }
    return 0;
}

int share_large_files(const struct store *store, int layer, const struct inventory *inventory,
                      struct error *err)
{
    AUTO(sharing) sharing = {.layer = layer};
    AUTO(strlist) keys = {};

    for (size_t i = 0; i < inventory->count; i++) {
        const struct entry *entry = inventory->items[i];
        if (is_large(entry))
            *array_append(sharing.files, sharing.file_count) =
                (struct name){entry, inode_of(layer, entry)};
        else if (entry->kind == ENTRY_HARD_LINK)
            array_append(sharing.links, sharing.link_count)->entry = entry;
    }
    if (sharing.file_count == 0)
        return 0;
    qsort(sharing.files, sharing.file_count, sizeof *sharing.files, by_content);
    if (directory_list(store->dir, LAYERS, &keys, err) < 0)
        return -1;
    for (size_t i = 0; i < keys.count; i++)
        if (share_with_layer(&sharing, store, keys.items[i]) < 0)
            return fail_errno(err, "cannot share a file with the layer %.12s", keys.items[i]);
    return inventory_write(inventory, is_large, layer, LARGE_FILES, err);
}

static bool mend_file(int damaged, int good, const struct entry *entry)
{
    chmod(fd_path(damaged).text, S_IRUSR | S_IWUSR);

    autoclose int file = open(fd_path(damaged).text, O_RDWR | O_CLOEXEC);
    bool mended = file >= 0 && have_same_bytes(good, file);
    if (file >= 0 && !mended) {
        while (sendfile(file, good, nullptr, 1 << 30) > 0)
            continue;
        mended = ftruncate(file, (off_t)entry->size) == 0 && have_same_bytes(good, file);
    }
    return chmod(fd_path(damaged).text, entry->mode) == 0 && mended;
}

bool mend_shared_files(int old, int layer, const struct inventory *inventory)
{
    bool any = false;

    for (size_t i = 0; i < inventory->count; i++) {
        const struct entry *entry = inventory->items[i];
        if (!is_large(entry))
            continue;

        autoclose int damaged = entry_open(old, entry, O_PATH);
        autoclose int good = entry_open(layer, entry, O_RDONLY);
        struct stat st;
        if (damaged >= 0 && good >= 0 && fstat(damaged, &st) == 0 && S_ISREG(st.st_mode) &&
            st.st_nlink > 1)
            any |= mend_file(damaged, good, entry);
    }
    return any;
}
