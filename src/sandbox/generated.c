#include "sandbox/generated.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

struct generator {
    const struct tree *image;
    int layer;
    char *parent_name; /* of the last edit; a driver's files come in long runs */
    int parent;
};

static void generator_clear(struct generator *generator)
{
    free(generator->parent_name);
    close_fd(&generator->parent);
}

const char *const kernel_folders[3] = {"dev", "proc", "sys"};

int make_kernel_folders(int dir)
{
    for (size_t i = 0; i < LENGTH(kernel_folders); i++)
        if (mkdirat(dir, kernel_folders[i], 0755) < 0)
            return -1;
    return 0;
}

bool is_on_own_mount(const char *path)
{
    for (size_t i = 0; i < LENGTH(kernel_folders); i++) {
        const char *rest = after_prefix(path + 1, kernel_folders[i]);
        if (rest && *rest == '/')
            return true;
    }
    return false;
}

/* Opens a directory of the layer at a path with no links. overlayfs shows the topmost directory's
 * mode, so a new one gets the image's. */
static int open_directory(struct generator *generator, const char *path)
{
    int fd = open_without_links(generator->layer, path, O_PATH | O_DIRECTORY, 0);

    if (fd >= 0 || errno != ENOENT)
        return fd;

    autofree char *parent_path = path_parent(path);
    autoclose int parent = open_directory(generator, parent_path);
    struct stat st;
    if (tree_stat(generator->image, path, O_NOFOLLOW, &st) < 0 || !S_ISDIR(st.st_mode))
        st.st_mode = 0755;
    if (parent < 0 || mkdirat(parent, path_name(path), st.st_mode & 07777) < 0 ||
        (st.st_mode & S_ISGID && fchmodat(parent, path_name(path), st.st_mode & 07777, 0) < 0))
        return -1;
    return open_without_links(parent, path_name(path), O_PATH | O_DIRECTORY, 0);
}

static int enter(struct generator *generator, const char *name)
{
    if (equal(generator->parent_name, name))
        return 0;

    autofree char *path = tree_resolve(generator->image, name, 0);
    generator_clear(generator);
    generator->parent_name = nullptr;
    if (!path || (generator->parent = open_directory(generator, path)) < 0)
        return -1;
    generator->parent_name = xstrdup(name);
    return 0;
}

int make_edit(int dir, const char *name, const struct edit *edit)
{
    if (edit->kind == EDIT_LINK)
        return symlinkat(edit->source, dir, name);
    if (edit->kind == EDIT_DIRECTORY || edit->is_directory)
        return mkdirat(dir, name, 0755);
    if (edit->kind != EDIT_FILE)
        return mknodat(dir, name, S_IFREG | 0644, 0);

    autoclose int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 ? -1 : fd_write_all(fd, edit->source, edit->size);
}

static int apply(struct generator *generator, const struct edit *edit)
{
    autofree char *parent = path_parent(edit->path);
    const char *name = path_name(edit->path);

    if (edit->kind == EDIT_DIRECTORY)
        return enter(generator, edit->path);
    if (enter(generator, parent) < 0)
        return -1;
    while (make_edit(generator->parent, name, edit) < 0) /* of two edits, the later counts */
        if (errno != EEXIST || unlinkat(generator->parent, name, 0) < 0)
            return edit->is_directory && errno == EISDIR ? 0 : -1;
    return 0;
}

/* What the user names is reached through the image's links, and stays if it is there. A failure
 * shows, with its cause, when the place is used. */
static void provide(struct generator *generator, const char *path, bool is_directory)
{
    autofree char *resolved = tree_resolve(generator->image, path, 0);
    struct stat st;

    if (resolved && !is_on_own_mount(resolved) && tree_stat(generator->image, resolved, 0, &st) < 0)
        apply(generator, &(struct edit){is_directory ? EDIT_DIRECTORY : EDIT_BIND, resolved});
}

int generate_edits(const struct tree *image, int layer, const struct edit_list *edits,
                   struct error *err)
{
    AUTO(generator) generator = {image, layer, .parent = -1};

    for (size_t i = 0; i < edits->count; i++) {
        const struct edit *edit = &edits->items[i];
        /* EBUSY: the user has mounted a file of their own there. */
        if (!is_on_own_mount(edit->path) && apply(&generator, edit) < 0 && errno != EBUSY)
            return fail_errno(err, "cannot put %s into the container", edit->path);
    }
    return 0;
}

int generate_layer(const struct sandbox *sandbox, int layer, struct error *err)
{
    AUTO(generator) generator = {sandbox->image, layer, .parent = -1};
    struct stat st;

    /* These are real directories whatever the image has there. */
    if (make_kernel_folders(layer) < 0)
        return fail_errno(err, "cannot prepare the container's files");
    if (generate_edits(sandbox->image, layer, &sandbox->edits, err) < 0)
        return -1;
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        const struct mount *mount = &sandbox->mounts[i];
        provide(&generator, mount->target,
                mount->kind != MOUNT_BIND || stat(mount->source, &st) < 0 || S_ISDIR(st.st_mode));
    }
    provide(&generator, sandbox->directory, true);
    return 0;
}
