#include "store/volume.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/copy.h"
#include "base/file.h"
#include "base/remove.h"
#include "base/text.h"
#include "store/place.h"

/* The copy is made aside, so that a volume is never there half filled. A rename onto another's
 * volume fails once that has files; NFS has no RENAME_NOREPLACE. */
static int fill(const char *path, const struct tree *image, const char *source, mode_t mode,
                struct error *err)
{
    autofree char *folder = path_parent(path);
    struct error ignored;
    char suffix[17];

    random_hex(suffix, sizeof suffix - 1);

    autofree char *drafts = xasprintf("%s/../drafts", folder), *draft = path_join(drafts, suffix);
    int result = make_directories(AT_FDCWD, drafts, 0700, err) < 0
                     ? -1
                     : copy_from_tree(image, source, AT_FDCWD, draft, nullptr, err);
    if (result == 0 && (chmod(draft, mode | S_IRWXU) < 0 ||
                        (rename(draft, path) < 0 && errno != EEXIST && errno != ENOTEMPTY)))
        result = fail_errno(err, "cannot make %s", path);
    remove_tree(AT_FDCWD, draft, &ignored);
    return result;
}

static int create(const char *path, const struct tree *image, const char *target, struct error *err)
{
    autofree char *source = image ? tree_resolve(image, target, 0) : nullptr;
    autofree char *folder = path_parent(path);
    struct stat st;

    if (make_directories(AT_FDCWD, folder, 0700, err) < 0)
        return -1;
    if (!source || tree_stat(image, source, 0, &st) < 0 || !S_ISDIR(st.st_mode))
        return make_directories(AT_FDCWD, path, 0755, err);
    return fill(path, image, source, st.st_mode & 07777, err);
}

char *volume_provide(const struct store *store, const char *name, const struct tree *image,
                     const char *target, struct error *err)
{
    autofree char *lasting = store->is_scratch ? store_usual_path() : xstrdup(store->path);

    if (!lasting) {
        error_set(err, ENOENT,
                  "there is no HOME to keep the volume %s in; mount a directory with -v PATH:%s",
                  name, target);
        return nullptr;
    }

    autofree char *path = xasprintf("%s/volumes/%s", lasting, name);
    if (store_check_name("volume", name, err) < 0 ||
        (access(path, F_OK) < 0 && create(path, image, target, err) < 0))
        return nullptr;
    return take_pointer(path);
}
