#include "build/upper.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "layer/builder.h"
#include "layer/pack.h"

struct walk {
    const struct upper *upper;
    struct archive *tar;
    struct archive_entry_linkresolver *links;
    struct archive_entry *header;
    char space[CHUNK_SIZE];
};

/* Something in the writable layer. */
struct item {
    const char *path; /* absolute */
    int fd;           /* O_PATH */
    struct stat st;
};

static bool image_has(const struct walk *walk, const char *path)
{
    return tree_stat(walk->upper->provided->sandbox.image, path, O_NOFOLLOW, &(struct stat){}) == 0;
}

static int add_marker(struct walk *walk, const char *folder, const char *name, struct error *err)
{
    autofree char *path = xasprintf("%s/" WHITEOUT_PREFIX "%s", folder, name);

    archive_entry_clear(walk->header);
    archive_entry_copy_pathname(walk->header, path + 1);
    archive_entry_set_mode(walk->header, AE_IFREG);
    archive_entry_set_size(walk->header, 0);
    return pack_header(walk->tar, walk->header, err);
}

/* Returns whether overlayfs has marked it as hiding the image's. */
static bool copy_xattrs(struct walk *walk, const struct item *item)
{
    char *names = walk->space, *value = walk->space + XATTR_LIST_MAX;
    ssize_t length = listxattr(fd_path(item->fd).text, names, XATTR_LIST_MAX);
    bool is_opaque = false;

    for (const char *name = names; name - names < length; name += strlen(name) + 1) {
        ssize_t size = getxattr(fd_path(item->fd).text, name, value, XATTR_SIZE_MAX);

        is_opaque |= equal(name, OPAQUE_XATTR) && size == 1 && *value == 'y';
        if (size >= 0 && after_prefix(name, "user.") && !after_prefix(name, "user.overlay."))
            archive_entry_xattr_add_entry(walk->header, name, value, (size_t)size);
    }
    return is_opaque;
}

/* Afterwards the header's size is that of the content which must follow. */
static int add_header(struct walk *walk, const struct item *item, bool *is_opaque,
                      struct error *err)
{
    const struct sandbox *sandbox = &walk->upper->provided->sandbox;
    autofree char *target = S_ISLNK(item->st.st_mode) ? link_read(item->fd, "") : nullptr;
    struct archive_entry *header = archive_entry_clear(walk->header), *spare;

    archive_entry_copy_pathname(header, item->path + 1);
    archive_entry_set_mode(header, item->st.st_mode);
    archive_entry_set_mtime(header, item->st.st_mtime, 0);
    archive_entry_set_size(header, S_ISREG(item->st.st_mode) ? item->st.st_size : 0);
    archive_entry_set_uid(header, sandbox->uid);
    archive_entry_set_gid(header, sandbox->gid);
    archive_entry_copy_symlink(header, target);
    *is_opaque = !target && copy_xattrs(walk, item);
    owners_restore(walk->upper->owners, header);
    if (S_ISREG(item->st.st_mode) && item->st.st_nlink > 1) {
        archive_entry_set_ino64(header, (la_int64_t)item->st.st_ino);
        archive_entry_set_nlink(header, (unsigned)item->st.st_nlink);
        archive_entry_linkify(walk->links, &header, &spare);
    }
    return pack_header(walk->tar, header, err);
}

static int add_content(struct walk *walk, const struct item *item, struct error *err)
{
    autoclose int file = open(fd_path(item->fd).text, O_RDONLY | O_CLOEXEC);
    off_t left = item->st.st_size;
    struct stat after;

    for (ssize_t got = 1; left > 0 && got > 0; left -= got)
        if ((got = read(file, walk->space, smaller(CHUNK_SIZE, (uint64_t)left))) < 0)
            return fail_errno(err, "cannot read %s", item->path);
        else if (pack_content(walk->tar, walk->space, (size_t)got, err) < 0)
            return -1;
    if (left > 0 || fstat(file, &after) < 0 || after.st_size != item->st.st_size ||
        memcmp(&after.st_mtim, &item->st.st_mtim, sizeof after.st_mtim) != 0)
        return fail(err, EBUSY, "%s changed while it was read; stop the container first",
                    item->path);
    return 0;
}

static int add_file(struct walk *walk, struct item *item, struct error *err)
{
    AUTO(buffer) cleaned = {};
    enum fate fate = provided_judge(walk->upper->provided, item->path, &cleaned);

    if (fate == FATE_LEFT_OUT)
        return 0;
    if (fate == FATE_CLEANED && S_ISREG(item->st.st_mode)) {
        item->st.st_size = (off_t)cleaned.size;
        item->st.st_nlink = 1;
    }
    if (add_header(walk, item, &(bool){}, err) < 0)
        return -1;
    if (archive_entry_size(walk->header) == 0)
        return 0;
    return fate == FATE_CLEANED ? pack_content(walk->tar, cleaned.data, cleaned.size, err)
                                : add_content(walk, item, err);
}

/* Whether all that is at `path` is ours. */
static bool is_provided(const struct provided *provided, const char *path)
{
    AUTO(strlist) names = {};
    AUTO(buffer) cleaned = {};
    struct error ignored;

    if (!provided_has_folder(provided, path) ||
        tree_list(&provided->merged, path, &names, &ignored) < 0)
        return provided_judge(provided, path, &cleaned) == FATE_LEFT_OUT;
    for (size_t i = 0; i < names.count; i++) {
        autofree char *inner = path_join(path, names.items[i]);
        if (!is_provided(provided, inner))
            return false;
    }
    return true;
}

static int add_entries(struct walk *walk, int dir, const char *folder, struct error *err);

static int add_directory(struct walk *walk, const struct item *item, struct error *err)
{
    bool is_opaque;

    if (is_provided(walk->upper->provided, item->path))
        return 0;
    if (add_header(walk, item, &is_opaque, err) < 0 ||
        (is_opaque && image_has(walk, item->path) &&
         add_marker(walk, item->path, after_prefix(OPAQUE_MARKER, WHITEOUT_PREFIX), err) < 0))
        return -1;
    return add_entries(walk, item->fd, item->path, err);
}

static int add_entry(struct walk *walk, int dir, const char *folder, const char *name,
                     struct error *err)
{
    autofree char *path = xasprintf("%s/%s", folder, name);
    autoclose int fd = open_without_links(dir, name, O_PATH | O_NOFOLLOW, 0);
    struct item item = {path, fd};

    if (fd < 0 || fstat(fd, &item.st) < 0) /* a running container may just have deleted it */
        return errno == ENOENT ? 0 : fail_errno(err, "cannot read %s", path);
    if (is_whiteout(&item.st))
        return image_has(walk, path) ? add_marker(walk, folder, name, err) : 0;
    if (after_prefix(name, WHITEOUT_PREFIX))
        return fail(err, EINVAL, "in a layer, the name %s would mean a deletion; rename it", path);
    if (strlen(path) > MAX_ENTRY_PATH)
        return fail(err, EFBIG, "the path %.60s... is longer than the limit of %d bytes", path,
                    MAX_ENTRY_PATH);
    if (S_ISDIR(item.st.st_mode))
        return add_directory(walk, &item, err);
    return S_ISSOCK(item.st.st_mode) ? 0 : add_file(walk, &item, err);
}

static int add_entries(struct walk *walk, int dir, const char *folder, struct error *err)
{
    AUTO(strlist) names = {};

    if (directory_list(dir, ".", &names, err) < 0)
        return fail_within(err, "%s/", folder);
    strlist_sort(&names);
    for (size_t i = 0; i < names.count; i++)
        if (add_entry(walk, dir, folder, names.items[i], err) < 0)
            return -1;
    return 0;
}

static int pack_upper(struct archive *tar, void *context, struct error *err)
{
    autofree struct walk *walk = xmalloc(sizeof *walk);

    walk->upper = context;
    walk->tar = tar;
    walk->header = must_allocate(archive_entry_new());
    walk->links = must_allocate(archive_entry_linkresolver_new());
    archive_entry_linkresolver_set_strategy(walk->links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);

    int result = add_entries(walk, walk->upper->dir, "", err);
    archive_entry_linkresolver_free(walk->links);
    archive_entry_free(walk->header);
    return result;
}

struct stream *stream_from_upper(struct upper *upper)
{
    return stream_from_packer(pack_upper, upper);
}
