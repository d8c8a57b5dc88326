#include "base/remove.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"

/* One directory on the way down: the subdirectories still in it, of which the last is the one that
 * we are inside, and its identity, to check that ".." leads back to it. */
struct level {
    struct strlist subdirectories;
    ino_t inode;
};

struct descent {
    struct level *levels;
    size_t depth;
};

static void descent_clear(struct descent *descent)
{
    while (descent->depth > 0)
        strlist_clear(&descent->levels[--descent->depth].subdirectories);
    free(descent->levels);
}

/* Returns 0 if the name is gone, 1 if it is a directory that is not empty, or -1. */
static int remove_name(int dir, const char *name, struct error *err)
{
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno == EISDIR && (unlinkat(dir, name, AT_REMOVEDIR) == 0 || errno == ENOENT))
        return 0;
    if (errno == ENOTEMPTY || errno == EEXIST)
        return 1;
    return fail_errno(err, "cannot remove %s", name);
}

/* Steps into a directory and removes all in it but the subdirectories that are not empty. */
static int descend(struct descent *descent, int dir, const char *name, struct error *err)
{
    autoclose int fd = openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO(strlist) names = {};
    struct stat st;

    if (fd < 0 || fstat(fd, &st) < 0 ||
        ((st.st_mode & S_IRWXU) != S_IRWXU && chmod(fd_path(fd).text, S_IRWXU) < 0))
        return fail_errno(err, "cannot remove %s", name);
    if (directory_list(fd, ".", &names, err) < 0)
        return fail_within(err, "cannot remove %s", name);

    struct level *level = array_append(descent->levels, descent->depth);
    level->inode = st.st_ino;
    for (size_t i = 0; i < names.count; i++) {
        int left = remove_name(fd, names.items[i], err);
        if (left < 0)
            return -1;
        if (left)
            strlist_add(&level->subdirectories, names.items[i]);
    }
    return take_fd(&fd);
}

/* Steps out of a directory that is now empty, and removes it. */
static int ascend(struct descent *descent, int dir, struct error *err)
{
    strlist_clear(&descent->levels[--descent->depth].subdirectories);

    struct level *level = &descent->levels[descent->depth - 1];
    size_t last = level->subdirectories.count - 1;
    const char *name = level->subdirectories.items[last];
    autoclose int parent = openat(dir, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat st;

    if (parent < 0 || fstat(parent, &st) < 0)
        return fail_errno(err, "cannot remove %s", name);
    if (st.st_ino != level->inode)
        return fail(err, EBUSY, "cannot remove %s: it was moved meanwhile", name);
    if (unlinkat(parent, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return fail_errno(err, "cannot remove %s", name);
    strlist_remove(&level->subdirectories, last);
    return take_fd(&parent);
}

int remove_tree(int dir, const char *name, struct error *err)
{
    int left = remove_name(dir, name, err);

    if (left <= 0)
        return left;

    AUTO(descent) descent = {};
    autoclose int current = descend(&descent, dir, name, err);
    while (current >= 0) {
        const struct strlist *pending = &descent.levels[descent.depth - 1].subdirectories;
        if (pending->count == 0 && descent.depth == 1)
            break;

        int next = pending->count > 0
                       ? descend(&descent, current, pending->items[pending->count - 1], err)
                       : ascend(&descent, current, err);
        close_fd(&current);
        current = next;
    }
    if (current < 0)
        return -1;
    if (unlinkat(dir, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return fail_errno(err, "cannot remove %s", name);
    return 0;
}
