#include "store/written.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/copy.h"
#include "base/file.h"
#include "base/process.h"
#include "base/remove.h"
#include "base/text.h"
#include "store/item.h"

#define CONCLUDED "concluded"

/* What frameworks and MPI leave behind by themselves, and make again when it is gone. */
static const char *const caches[] = {
    "__pycache__", ".cache", ".nv", ".triton", "torchinductor_*", "keras.json", "ompi.*.[0-9]*",
};

static bool is_cache(const char *name)
{
    for (size_t i = 0; i < LENGTH(caches); i++)
        if (fnmatch(caches[i], name, 0) == 0)
            return true;
    return false;
}

/* What cannot be read counts as a file. */
static bool has_own_files(const struct tree *upper, const char *path)
{
    AUTO(strlist) names = {};
    struct error ignored;

    if (tree_list(upper, path, &names, &ignored) < 0)
        return true;
    for (size_t i = 0; i < names.count; i++) {
        autofree char *inner = path_join(path, names.items[i]);
        struct stat st;

        if (!is_cache(names.items[i]) && (tree_stat(upper, inner, O_NOFOLLOW, &st) < 0 ||
                                          !S_ISDIR(st.st_mode) || has_own_files(upper, inner)))
            return true;
    }
    return false;
}

static int pack(const char *folder, const char *path, struct error *err)
{
    AUTO(strlist) command = {};

    strlist_split(&command, "tar --create --force-local", " ");
    for (size_t i = 0; i < LENGTH(caches); i++)
        strlist_adopt(&command, xasprintf("--exclude=%s", caches[i]));
    strlist_adopt(&command, xasprintf("--file=%s", path));
    strlist_adopt(&command, xasprintf("--directory=%s", folder));
    strlist_add(&command, ".");

    pid_t tar = process_start((const char **)command.items, (int[]){-1, -1, STDERR_FILENO}, err);
    if (tar < 0)
        return -1;
    return process_wait(tar) == 0 ? 0 : fail(err, EIO, "tar failed");
}

/* The copy gets its name only when it is whole, and on the disk. */
static int save(const struct tree *upper, const char *folder, const char *path, struct error *err)
{
    autofree char *draft = xasprintf("%s.partial", path);
    struct error ignored;

    remove_tree(AT_FDCWD, draft, &ignored);
    if ((ends_with(path, ".tar")
             ? pack(folder, draft, err)
             : copy_from_tree(upper, "/", AT_FDCWD, draft, is_cache, err)) == 0) {
        autoclose int copy = open(draft, O_RDONLY | O_CLOEXEC);

        if (syncfs(copy) == 0 && rename(draft, path) == 0)
            return 0;
        error_set_errno(err, "cannot write it");
    }
    remove_tree(AT_FDCWD, draft, &ignored);
    return fail_within(err, "what the container wrote is only in %s, and could not be saved to %s",
                       folder, path);
}

int container_conclude(const struct store *store, const struct container *container,
                       struct error *err)
{
    const char *target = json_get_string(container->settings, "saveTo");
    bool drops = json_get_flag(container->settings, "dropIfEmpty");
    autofree char *folder = xasprintf("%s/" CONTAINERS "/%s/upper", store->path, container->id.hex);
    autofree char *mark = xasprintf("%s/../" CONCLUDED, folder);
    AUTO(tree) upper = {};

    if (json_get_flag(container->settings, "remove"))
        return container_remove(store, container, err);
    if ((!target && !drops) || access(mark, F_OK) == 0)
        return 0;
    tree_add_lower(&upper, open(folder, O_PATH | O_CLOEXEC));
    if (upper.layers[0] < 0)
        return 0;

    bool has_files = has_own_files(&upper, "/"), saves = has_files && target;
    if (saves && save(&upper, folder, target, err) < 0)
        return -1;
    if (drops && (saves || !has_files))
        container_remove(store, container, err);
    else
        mknod(mark, S_IFREG | 0600, 0);
    return saves;
}

/* The lock keeps two processes from saving one container. */
static void conclude_ended(const struct store *store, const char *id, int how)
{
    autoclose int dir = openat(store->dir, item_path(CONTAINERS, id).text, O_RDONLY | O_CLOEXEC);
    autoclose int turn = openat(dir, "work", O_RDONLY | O_CLOEXEC);
    AUTO(container) ended = {};
    struct error ignored;

    if (TEMP_FAILURE_RETRY(flock(dir, LOCK_SH | how)) == 0 &&
        (turn < 0 || flock(turn, LOCK_EX | how) == 0) && container_read(store, id, &ended))
        container_conclude(store, &ended, &ignored);
}

void container_conclude_killed(const struct store *store)
{
    AUTO(strlist) ids = {};
    struct error ignored;

    directory_list(store->dir, CONTAINERS, &ids, &ignored);
    for (size_t i = 0; i < ids.count; i++)
        conclude_ended(store, ids.items[i], LOCK_NB);
}

void container_tidy_later(const struct store *store, const struct container *container, bool sync)
{
    if (!process_fork_background(&store->dir, 1))
        return;
    prctl(PR_SET_NAME, "gpubox-tidy");
    if (sync)
        store_settle(store, true);
    conclude_ended(store, container->id.hex, 0);
    store_settle(
        store, faccessat(store->dir, item_path(CONTAINERS, container->id.hex).text, F_OK, 0) == 0);
    _exit(0);
}
