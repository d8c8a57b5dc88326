#include "base/copy.h"

#include <fcntl.h>
#include <sys/sendfile.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static int copy_file(const struct tree *tree, const char *path, int dir, const char *name,
                     struct error *err)
{
    autoclose int source = tree_open(tree, path, err);
    autoclose int copy = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t sent = -1;

    if (source < 0)
        return -1;
    while (copy >= 0 && (sent = sendfile(copy, source, nullptr, 1 << 30)) > 0)
        continue;
    return sent < 0 ? fail_errno(err, "cannot copy %s", path) : 0;
}

static int copy_directory(const struct tree *tree, const char *path, int dir, const char *name,
                          name_filter *skips, struct error *err)
{
    AUTO(strlist) children = {};
    autoclose int made = mkdirat(dir, name, 0700) < 0 ? -1 : openat(dir, name, O_PATH | O_CLOEXEC);

    if (made < 0)
        return fail_errno(err, "cannot copy %s", path);
    if (tree_list(tree, path, &children, err) < 0)
        return -1;
    for (size_t i = 0; i < children.count; i++) {
        autofree char *child = path_join(path, children.items[i]);
        if (!(skips && skips(children.items[i])) &&
            copy_from_tree(tree, child, made, children.items[i], skips, err) < 0)
            return -1;
    }
    return 0;
}

int copy_from_tree(const struct tree *tree, const char *path, int dir, const char *name,
                   name_filter *skips, struct error *err)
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
