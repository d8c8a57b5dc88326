#include "base/copy.h"

#include <fcntl.h>
#include <sys/sendfile.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static int copy_file(const struct tree *tree, const char *path, int dir, const char *name,
                     struct error *err)
{
    autoclose int source = tree_open(tree, path, err);
    autoclose int copy = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    off_t size = lseek(source, 0, SEEK_END);

    if (source < 0)
        return -1;

    bool failed = copy < 0 || ftruncate(copy, size) < 0;
    for (off_t at = 0; !failed && (at = lseek(source, at, SEEK_DATA)) >= 0;) /* holes stay holes */
        failed = lseek(copy, at, SEEK_SET) < 0 ||
                 sendfile(copy, source, &at, (size_t)(lseek(source, at, SEEK_HOLE) - at)) < 0;
    if (failed || errno != ENXIO || close(take_fd(&copy)) < 0)
        return fail_errno(err, "cannot copy %s", path);
    return 0;
}

static int copy_directory(const struct tree *tree, const char *path, int dir, const char *name,
                          path_filter *skips, struct error *err)
{
    AUTO(strlist) children = {};
    autoclose int made = mkdirat(dir, name, 0700) < 0 ? -1 : openat(dir, name, O_PATH | O_CLOEXEC);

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
    return 0;
}

int copy_from_tree(const struct tree *tree, const char *path, int dir, const char *name,
                   path_filter *skips, struct error *err)
{
    autoclose int found = tree_find(tree, path, O_NOFOLLOW);
    autofree char *target = link_read(found, "");
    struct stat st;

    if (found < 0 || fstat(found, &st) < 0 || (target && symlinkat(target, dir, name) < 0))
        return fail_errno(err, "cannot copy %s", path);
    if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
        return 0;
    if ((S_ISREG(st.st_mode) ? copy_file(tree, path, dir, name, err)
                             : copy_directory(tree, path, dir, name, skips, err)) < 0)
        return -1;
    if (fchmodat(dir, name, st.st_mode & 07777, 0) < 0 ||
        utimensat(dir, name, (struct timespec[]){st.st_atim, st.st_mtim}, 0) < 0)
        return fail_errno(err, "cannot copy %s", path);
    return 0;
}
