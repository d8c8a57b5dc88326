#include "store/volume.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "store/item.h"

static int copy_file(const struct tree *image, const char *path, int dir, const char *name,
                     struct error *err)
{
    autoclose int source = tree_open(image, path, err);
    autoclose int copy = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t sent = -1;

    if (source < 0)
        return -1;
    while (copy >= 0 && (sent = sendfile(copy, source, NULL, 1 << 30)) > 0)
        continue;
    return sent < 0 ? fail_errno(err, "cannot copy %s", path) : 0;
}

static int copy(const struct tree *image, const char *path, int dir, const char *name,
                struct error *err);

static int copy_directory(const struct tree *image, const char *path, int dir, const char *name,
                          struct error *err)
{
    AUTO(strlist) children = {0};
    autoclose int made = mkdirat(dir, name, 0700) < 0 ? -1 : openat(dir, name, O_PATH | O_CLOEXEC);

    if (made < 0)
        return fail_errno(err, "cannot copy %s", path);
    if (tree_list(image, path, &children, err) < 0)
        return -1;
    for (size_t i = 0; i < children.count; i++) {
        autofree char *child = path_join(path, children.items[i]);
        if (copy(image, child, made, children.items[i], err) < 0)
            return -1;
    }
    return 0;
}

static int copy(const struct tree *image, const char *path, int dir, const char *name,
                struct error *err)
{
    autoclose int found = tree_find(image, path, O_NOFOLLOW);
    autofree char *target = link_read(found, "");
    struct stat st;

    if (found < 0 || fstat(found, &st) < 0 || (target && symlinkat(target, dir, name) < 0))
        return fail_errno(err, "cannot copy %s", path);
    if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
        return 0;
    if ((S_ISREG(st.st_mode) ? copy_file : copy_directory)(image, path, dir, name, err) < 0)
        return -1;
    if (fchmodat(dir, name, st.st_mode & 07777, 0) < 0 ||
        utimensat(dir, name, (struct timespec[]){st.st_atim, st.st_mtim}, 0) < 0)
        return fail_errno(err, "cannot copy %s", path);
    return 0;
}

/* The copy is made aside, so that a volume is never there half filled. */
static int create(const struct store *store, const char *path, const struct tree *image,
                  const char *target, struct error *err)
{
    autofree char *source = image ? tree_resolve(image, target, 0) : NULL;
    AUTO(draft) draft = {0};
    struct stat st;

    if (!source || tree_stat(image, source, 0, &st) < 0 || !S_ISDIR(st.st_mode))
        return make_directories(AT_FDCWD, path, 0755, err);
    if (draft_begin(store, &draft, err) < 0 || copy(image, source, draft.dir, "volume", err) < 0)
        return -1;
    if (fchmodat(draft.dir, "volume", (st.st_mode & 07777) | S_IRWXU, 0) < 0 ||
        (renameat2(draft.dir, "volume", AT_FDCWD, path, RENAME_NOREPLACE) < 0 && errno != EEXIST))
        return fail_errno(err, "cannot make %s", path);
    return 0;
}

char *volume_provide(const struct store *store, const char *name, const struct tree *image,
                     const char *target, struct error *err)
{
    autofree char *path = xasprintf("%s/volumes/%s", store->path, name);

    if (store_check_name("volume", name, err) < 0 ||
        (access(path, F_OK) < 0 && create(store, path, image, target, err) < 0))
        return NULL;
    return take_pointer(path);
}
