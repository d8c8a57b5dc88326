#include "base/copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

/* A setuid file would run as whoever copied it. */
static int copy_attributes(int copy, const struct stat *st)
{
    if (fchmod(copy, st->st_mode & (S_ISDIR(st->st_mode) ? 03777 : 01777)) < 0)
        return -1;
    return futimens(copy, (struct timespec[]){st->st_atim, st->st_mtim});
}

static int copy_file(int found, const struct stat *st, int dir, const char *name)
{
    autoclose int source = open(fd_path(found).text, O_RDONLY | O_CLOEXEC);
    autoclose int copy =
        source < 0 ? -1 : openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (copy < 0 || ftruncate(copy, st->st_size) < 0)
        return -1;
    for (off_t at = 0, sent = 1; sent > 0 && (at = lseek(source, at, SEEK_DATA)) >= 0;) {
        size_t size = (size_t)(lseek(source, at, SEEK_HOLE) - at); /* holes stay holes */

        if (lseek(copy, at, SEEK_SET) < 0 || (sent = sendfile(copy, source, &at, size)) < 0)
            return -1;
        errno = ENXIO;
    }
    return errno != ENXIO || copy_attributes(copy, st) < 0 ? -1 : close(take_fd(&copy));
}

static int copy_anew(int found, const struct stat *st, int dir, const char *name)
{
    autofree char *target = S_ISLNK(st->st_mode) ? link_read(found, "") : nullptr;

    return target ? symlinkat(target, dir, name) : copy_file(found, st, dir, name);
}

/* What is there stays until the copy is whole. */
static int copy_over(int found, const struct stat *st, int dir, const char *name)
{
    char suffix[17];

    if (copy_anew(found, st, dir, name) == 0)
        return 0;
    if (errno != EEXIST)
        return -1;
    random_hex(suffix, sizeof suffix - 1);

    autofree char *folder = path_parent(name), *draft = path_join(folder, suffix);
    if (copy_anew(found, st, dir, draft) == 0 && renameat(dir, draft, dir, name) == 0)
        return 0;

    int code = errno;
    unlinkat(dir, draft, 0);
    return errno = code, -1;
}

static int copy_directory(const struct tree *tree, const char *path, const struct stat *st, int dir,
                          const char *name, path_filter *skips, struct error *err)
{
    AUTO(strlist) children = {};
    bool is_new = mkdirat(dir, name, 0700) == 0;
    autoclose int made = is_new || errno == EEXIST
                             ? openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                             : -1;

    if (made < 0)
        return fail_errno(err, "cannot copy %s", path);
    if (tree_list(tree, path, &children, err) < 0)
        return -1;
    for (size_t i = 0; i < children.count; i++) {
        autofree char *child = xasprintf("%s/%s", equal(path, "/") ? "" : path, children.items[i]);
        if (!(skips && skips(tree, child)) &&
            copy_from_tree(tree, child, made, children.items[i], skips, err) < 0)
            return -1;
    }
    return is_new && copy_attributes(made, st) < 0 ? fail_errno(err, "cannot copy %s", path) : 0;
}

int copy_from_tree(const struct tree *tree, const char *path, int dir, const char *name,
                   path_filter *skips, struct error *err)
{
    autoclose int found = tree_find(tree, path, O_NOFOLLOW);
    struct stat st;

    if (found < 0 || fstat(found, &st) < 0)
        return fail_errno(err, "cannot copy %s", path);
    if (S_ISDIR(st.st_mode))
        return copy_directory(tree, path, &st, dir, name, skips, err);
    if ((S_ISREG(st.st_mode) || S_ISLNK(st.st_mode)) && copy_over(found, &st, dir, name) < 0)
        return fail_errno(err, "cannot copy %s", path);
    return 0;
}
