#include "layer/builder.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "stream/crc.h"

/* What was at `path` when the inventory had `before` entries now lies at DISPLACED/`before`. */
struct displacement {
    char *path;
    size_t before;
};

/* Where an entry goes. `name` points into `path`, and the directory is the builder's `parent`. */
struct place {
    char *path;
    const char *name;
};

static void place_clear(struct place *place)
{
    free(place->path);
}

static int root_of(const struct builder *builder)
{
    return builder->view.layers[0];
}

int builder_begin(struct builder *builder, int layer, const struct tree *lower, struct error *err)
{
    *builder = (struct builder){.layer = layer, .knows_lower = lower};
    if (mkdirat(layer, TREE, 0755) < 0)
        return fail_errno(err, "cannot make a layer");
    tree_add_lower(&builder->view, openat(layer, TREE, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    for (size_t i = 0; lower && i < lower->count; i++)
        tree_add_lower(&builder->view, fcntl(lower->layers[i], F_DUPFD_CLOEXEC, 3));
    return root_of(builder) < 0 ? fail_errno(err, "cannot make a layer") : 0;
}

static void forget_parent(struct builder *builder)
{
    if (builder->parent_name)
        close_fd(&builder->parent);
    free(take_pointer(builder->parent_name));
    free(take_pointer(builder->parent_path));
}

/* Moves aside what an earlier entry put here. The record still needs the content of its files. */
static int displace(struct builder *builder, int dir, const char *name, const char *path)
{
    autofree char *target = xasprintf(DISPLACED "/%zu", builder->inventory.count);

    if ((mkdirat(builder->layer, DISPLACED, 0700) < 0 && errno != EEXIST) ||
        renameat(dir, name, builder->layer, target) < 0)
        return -1;
    *array_append(builder->displacements, builder->displacement_count) =
        (struct displacement){xstrdup(path), builder->inventory.count};
    return 0;
}

static int make_opaque(int dir, const char *name)
{
    autoclose int fd = open_without_links(dir, name, O_RDONLY | O_DIRECTORY, 0);

    return fd < 0 ? -1 : fsetxattr(fd, OPAQUE_XATTR, "y", 1, 0);
}

/* What stood here hid the lower layers, so the directory in its place must hide them too. */
static int replace_by_directory(struct builder *builder, int dir, const char *name,
                                const char *path)
{
    if (displace(builder, dir, name, path) < 0 || mkdirat(dir, name, 0700) < 0)
        return -1;
    return make_opaque(dir, name);
}

/* A parent that the tar left out keeps the mode and time that it has in the lower layers. */
static int imply_directory(struct builder *builder, int dir, const char *name, const char *path)
{
    struct stat st, below = {.st_mode = 0755, .st_mtim.tv_nsec = UTIME_OMIT};

    if (builder->knows_lower && tree_stat(&builder->view, path, O_NOFOLLOW, &st) == 0 &&
        S_ISDIR(st.st_mode))
        below = st;
    if (mkdirat(dir, name, 0700) < 0) {
        if (errno != EEXIST || fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
            return -1;
        if (!is_whiteout(&st))
            return errno = ENOTDIR, -1;
        if (replace_by_directory(builder, dir, name, path) < 0)
            return -1;
    }

    struct entry *entry = inventory_add(&builder->inventory, ENTRY_IMPLIED, xstrdup(path));
    entry->mode = below.st_mode & 07777;
    entry->mtime = below.st_mtim;
    return 0;
}

/* Opens a directory at a path with no links in it, and makes what is missing of it. */
static int open_directory(struct builder *builder, const char *path)
{
    int fd = open_without_links(root_of(builder), path, O_PATH | O_DIRECTORY, 0);

    if (fd >= 0 || (errno != ENOENT && errno != ENOTDIR) || !*path)
        return fd;

    autofree char *parent_path = path_parent(path);
    autoclose int parent = open_directory(builder, parent_path);
    if (parent < 0 || imply_directory(builder, parent, path_name(path), path) < 0)
        return -1;
    return open_without_links(parent, path_name(path), O_PATH | O_DIRECTORY, 0);
}

static int enter_parent(struct builder *builder, const char *name)
{
    /* A way through a link is followed afresh each time, since an entry may change it. */
    if (equal(builder->parent_name, name) && equal(builder->parent_path, name))
        return 0;
    forget_parent(builder);

    autofree char *path = xstrdup(name);
    int fd = open_without_links(root_of(builder), name, O_PATH | O_DIRECTORY, 0);
    if (fd < 0) {
        autofree char *resolved = tree_resolve(&builder->view, name, 0);
        if (!resolved && errno != ENOTDIR)
            return -1;
        free(path);
        path = xstrdup(resolved ? resolved + 1 : name);
        if ((fd = open_directory(builder, path)) < 0)
            return -1;
    }
    builder->parent = fd;
    builder->parent_name = xstrdup(name);
    builder->parent_path = take_pointer(path);
    return 0;
}

static int find_place(struct builder *builder, const char *parent, const char *name,
                      struct place *place)
{
    if (enter_parent(builder, parent) < 0)
        return -1;
    place->path = path_join(builder->parent_path, name);
    place->name = path_name(place->path);
    return strlen(place->path) > MAX_ENTRY_PATH ? (errno = ENAMETOOLONG, -1) : 0;
}

static struct entry *add_entry(struct builder *builder, enum entry_kind kind, struct place *place,
                               struct archive_entry *header)
{
    struct entry *entry = inventory_add(&builder->inventory, kind, take_pointer(place->path));
    /* The store holds nothing that runs as its owner. On a directory, setgid is harmless. */
    mode_t kept = kind == ENTRY_DIRECTORY ? 03777 : 01777;

    entry->mode = (uint16_t)(archive_entry_perm(header) & kept);
    entry->mtime = (struct timespec){archive_entry_mtime(header), archive_entry_mtime_nsec(header)};
    entry->size = kind == ENTRY_FILE ? (uint64_t)archive_entry_size(header) : 0;
    return entry;
}

/* Only user.* can be set without root, and user.overlay.* would give orders to overlayfs. */
static int set_xattrs(int fd, struct archive_entry *header, struct entry *entry)
{
    const char *name;
    const void *value;
    size_t size;

    archive_entry_xattr_reset(header);
    while (archive_entry_xattr_next(header, &name, &value, &size) == ARCHIVE_OK) {
        if (!after_prefix(name, "user.") || after_prefix(name, "user.overlay."))
            continue;
        entry->has_xattrs = true;
        if (fsetxattr(fd, name, value, size, 0) < 0)
            return -1;
    }
    return 0;
}

/* Whether a name could not be made because it is taken, and has now been freed. */
static bool made_room(struct builder *builder, const struct place *place)
{
    return errno == EEXIST && displace(builder, builder->parent, place->name, place->path) == 0;
}

static int add_link(struct builder *builder, const struct place *place, int source)
{
    while (linkat(AT_FDCWD, fd_path(source).text, builder->parent, place->name, AT_SYMLINK_FOLLOW))
        if (!made_room(builder, place))
            return -1;
    return 0;
}

static int add_hard_link(struct builder *builder, struct place *place, struct archive_entry *header)
{
    autofree char *target = path_clean(archive_entry_hardlink(header));
    autoclose int source = open_without_links(root_of(builder), target, O_PATH | O_NOFOLLOW, 0);
    struct stat st;

    if (source < 0)
        source = tree_find(&builder->view, target, O_NOFOLLOW);
    if (source < 0 && !builder->knows_lower) {
        builder->incomplete = true;
        return 0;
    }
    if (source < 0 || fstat(source, &st) < 0)
        return -1;
    if (is_whiteout(&st))
        return errno = ENOENT, -1;
    if (add_link(builder, place, source) < 0)
        return -1;
    add_entry(builder, ENTRY_HARD_LINK, place, header);
    return 0;
}

static int add_directory(struct builder *builder, struct place *place, struct archive_entry *header)
{
    struct stat st;

    if (mkdirat(builder->parent, place->name, 0700) < 0 &&
        (errno != EEXIST || fstatat(builder->parent, place->name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
         (!S_ISDIR(st.st_mode) &&
          replace_by_directory(builder, builder->parent, place->name, place->path) < 0)))
        return -1;

    struct entry *entry = add_entry(builder, ENTRY_DIRECTORY, place, header);
    if (archive_entry_xattr_count(header) == 0)
        return 0;

    autoclose int fd = open_without_links(builder->parent, place->name, O_RDONLY, 0);
    return fd < 0 ? -1 : set_xattrs(fd, header, entry);
}

static int add_symlink_or_fifo(struct builder *builder, struct place *place,
                               struct archive_entry *header)
{
    const char *target = archive_entry_symlink(header);

    if (!target && archive_entry_filetype(header) == AE_IFLNK)
        return errno = EINVAL, -1;
    while (target ? symlinkat(target, builder->parent, place->name)
                  : mkfifoat(builder->parent, place->name, 0600))
        if (!made_room(builder, place))
            return -1;

    struct entry *entry = add_entry(builder, target ? ENTRY_SYMLINK : ENTRY_FIFO, place, header);
    if (target)
        entry->checksum = checksum_of_piece(target, strlen(target), 0);
    else if (fchmodat(builder->parent, place->name, entry->mode, 0) < 0)
        return -1;
    return utimensat(builder->parent, place->name, (struct timespec[]){entry->mtime, entry->mtime},
                     AT_SYMLINK_NOFOLLOW);
}

/* A whiteout hides only what lower layers have, wherever in the tar it stands. */
static int add_whiteout(struct builder *builder, struct place *place)
{
    struct stat st;

    if (mknodat(builder->parent, place->name, S_IFCHR, 0) == 0) {
        inventory_add(&builder->inventory, ENTRY_WHITEOUT, take_pointer(place->path));
        return 0;
    }
    if (errno != EEXIST || fstatat(builder->parent, place->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return S_ISDIR(st.st_mode) ? make_opaque(builder->parent, place->name) : 0;
}

static int add_deletion(struct builder *builder, const char *parent, const char *marker)
{
    const char *name = equal(marker, OPAQUE_MARKER) ? "" : after_prefix(marker, WHITEOUT_PREFIX);
    autofree char *path = path_join(parent, name);
    AUTO(place) place = {};
    struct stat st;

    if (after_prefix(name, WHITEOUT_PREFIX)) /* AUFS's own files */
        return 0;
    if (equal(marker, WHITEOUT_PREFIX) || equal(name, ".") || equal(name, ".."))
        return errno = EINVAL, -1;
    if (builder->knows_lower && tree_stat(&builder->view, path, *name ? O_NOFOLLOW : 0, &st) < 0)
        return 0;
    if (find_place(builder, parent, name, &place) < 0)
        return -1;
    if (*name)
        return add_whiteout(builder, &place);
    builder->hides_lower |= !*place.path;
    return *place.path ? make_opaque(builder->parent, ".") : 0;
}

static int add_other(struct builder *builder, const char *parent, const char *name,
                     struct archive_entry *header)
{
    AUTO(place) place = {};

    if (after_prefix(name, WHITEOUT_PREFIX))
        return add_deletion(builder, parent, name);
    if (!*name) /* the root, whose mode is the writable layer's */
        return 0;
    if (find_place(builder, parent, name, &place) < 0)
        return -1;
    if (archive_entry_hardlink(header))
        return add_hard_link(builder, &place, header);
    switch (archive_entry_filetype(header)) {
    case AE_IFDIR:
        return add_directory(builder, &place, header);
    case AE_IFLNK:
    case AE_IFIFO:
        return add_symlink_or_fifo(builder, &place, header);
    default: /* a device node: it is not made, but it takes the place of what was there */
        return add_whiteout(builder, &place);
    }
}

/* With `source` -1, it returns a new file. */
static int add_file(struct builder *builder, const char *parent, const char *name,
                    struct archive_entry *header, int source)
{
    AUTO(place) place = {};
    autoclose int fd = -1;

    if (find_place(builder, parent, name, &place) < 0)
        return -1;
    if (source >= 0 && add_link(builder, &place, source) < 0)
        return -1;
    while (source < 0 && (fd = openat(builder->parent, place.name,
                                      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        if (!made_room(builder, &place))
            return -1;

    struct entry *entry = add_entry(builder, ENTRY_FILE, &place, header);
    if (source >= 0)
        return 0;
    return set_xattrs(fd, header, entry) < 0 ? -1 : take_fd(&fd);
}

bool header_is_file(struct archive_entry *header)
{
    autofree char *path = path_clean(archive_entry_pathname(header));

    return archive_entry_filetype(header) == AE_IFREG && !archive_entry_hardlink(header) && *path &&
           !after_prefix(path_name(path), WHITEOUT_PREFIX);
}

static int add(struct builder *builder, struct archive_entry *header, bool is_file, int source,
               struct error *err)
{
    autofree char *path = path_clean(archive_entry_pathname(header));
    autofree char *parent = path_parent(path);

    if (builder->inventory.count >= MAX_ENTRIES)
        return fail(err, EFBIG, "it has more than the limit of %d entries", MAX_ENTRIES);
    if (strlen(path) > MAX_ENTRY_PATH)
        return fail(err, EFBIG, "the path /%.60s... is longer than the limit of %d bytes", path,
                    MAX_ENTRY_PATH);

    int result = is_file ? add_file(builder, parent, path_name(path), header, source)
                         : add_other(builder, parent, path_name(path), header);
    if (result < 0 && archive_entry_hardlink(header))
        return fail_errno(err, "cannot link /%s to %s", path, archive_entry_hardlink(header));
    return result < 0 ? fail_errno(err, "cannot unpack /%s", path) : result;
}

int builder_create_file(struct builder *builder, struct archive_entry *header, struct error *err)
{
    return add(builder, header, true, -1, err);
}

int builder_link_file(struct builder *builder, struct archive_entry *header, int source,
                      struct error *err)
{
    return add(builder, header, true, source, err);
}

int builder_add_other(struct builder *builder, struct archive_entry *header, struct error *err)
{
    return add(builder, header, false, -1, err);
}

static int by_path_and_time(const void *a, const void *b)
{
    const struct displacement *first = a, *second = b;
    int order = strcmp(first->path, second->path);

    return order ? order : (first->before > second->before) - (first->before < second->before);
}

/* The first displacement of exactly `path` that came after the entry numbered `index`. */
static const struct displacement *next_displacement(const struct builder *builder, char *path,
                                                    size_t index)
{
    const struct displacement wanted = {path, index + 1}, *all = builder->displacements;
    size_t low = 0;

    for (size_t high = builder->displacement_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (by_path_and_time(&all[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < builder->displacement_count && equal(all[low].path, path) ? &all[low] : nullptr;
}

static void supersede(struct builder *builder, struct entry *entry)
{
    /* Where a lower layer has a link in place of an implied directory, its entries go elsewhere. */
    builder->incomplete |= entry->kind == ENTRY_IMPLIED && !builder->knows_lower;
    entry->kind = entry->kind == ENTRY_FILE ? ENTRY_DISPLACED_FILE : ENTRY_VOID;
}

/* An entry went with the first displacement, after its making, of itself or of a parent. */
static void follow_displacement(struct builder *builder, size_t index)
{
    struct entry *entry = builder->inventory.items[index];
    autofree char *ancestor = xstrdup(entry->path);
    const struct displacement *first = nullptr;

    for (char *end = strchr(ancestor, '\0'); end; end = strrchr(ancestor, '/')) {
        *end = '\0';

        const struct displacement *found = next_displacement(builder, ancestor, index);
        if (found && (!first || found->before < first->before))
            first = found;
    }
    if (!first)
        return;

    autofree char *old_path = entry->path;
    entry->path = xasprintf("%zu%s", first->before, old_path + strlen(first->path));
    supersede(builder, entry);
}

/* overlayfs lists a whiteout, as a broken name, in a directory that only one layer has. */
static void drop_needless_whiteouts(struct builder *builder)
{
    for (size_t i = 0; i < builder->inventory.count; i++) {
        struct entry *entry = builder->inventory.items[i];
        autofree char *parent = entry->kind == ENTRY_WHITEOUT ? path_parent(entry->path) : nullptr;

        if (parent && (builder->hides_lower || tree_count_parts(&builder->view, parent) < 2) &&
            enter_parent(builder, parent) == 0 &&
            unlinkat(builder->parent, path_name(entry->path), 0) == 0)
            entry->kind = ENTRY_VOID;
    }
}

void builder_end_entries(struct builder *builder)
{
    if (builder->displacement_count > 0) {
        qsort(builder->displacements, builder->displacement_count, sizeof *builder->displacements,
              by_path_and_time);
        for (size_t i = 0; i < builder->inventory.count; i++)
            follow_displacement(builder, i);
    }
    if (builder->knows_lower)
        drop_needless_whiteouts(builder);
}

/* Children come before their parents, whose modes may shut us out. Of a directory's several
 * entries, the last counts. */
int builder_finish(struct builder *builder, struct error *err)
{
    struct inventory directories = {};

    for (size_t i = 0; i < builder->inventory.count; i++)
        if (entry_is_directory(builder->inventory.items[i]))
            *array_append(directories.items, directories.count) = builder->inventory.items[i];

    autofree struct entry **sorted = inventory_sorted(&directories);
    free(directories.items);
    for (size_t i = directories.count; i-- > 0;) {
        struct entry *entry = sorted[i];

        if (sorted[i + 1] && equal(sorted[i + 1]->path, entry->path)) {
            supersede(builder, entry);
            continue;
        }

        autoclose int fd = open_without_links(root_of(builder), entry->path, O_RDONLY, 0);
        if (fd < 0 || fchmod(fd, entry->mode) < 0 ||
            futimens(fd, (struct timespec[]){entry->mtime, entry->mtime}) < 0)
            return fail_errno(err, "cannot unpack /%s", entry->path);
    }
    return inventory_write(&builder->inventory, nullptr, builder->layer, INVENTORY, err);
}

void builder_clear(struct builder *builder)
{
    forget_parent(builder);
    tree_clear(&builder->view);
    inventory_clear(&builder->inventory);
    for (size_t i = 0; i < builder->displacement_count; i++)
        free(builder->displacements[i].path);
    free(builder->displacements);
}
