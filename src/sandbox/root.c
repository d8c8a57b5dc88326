#include "sandbox/root.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "sandbox/generated.h"
#include "sandbox/kernel_files.h"
#include "sandbox/mounter.h"

static int open_part(int dir, const char *path, struct error *err)
{
    int fd = openat(dir, path, O_PATH | O_CLOEXEC);

    return fd < 0 ? fail_errno(err, "cannot prepare the container's files: %s", path) : fd;
}

/* Descriptors' short names let hundreds of layers fit in the one page that mount(2) takes. */
static int mount_overlay(const struct sandbox *sandbox, int store, int scratch, int layer,
                         struct error *err)
{
    autofree char *path = path_join("containers", sandbox->id);
    autoclose int container = open_part(store, path, err);
    AUTO(buffer) options = {};
    AUTO(tree) layers = {}; /* opened again: overlayfs takes only this namespace's mounts */

    /* Without volatile, the unmount would sync the store's whole file system. With xino, all files
     * show one device, though the generated layer is on another. With an index, a container could
     * not start again until its last mount is gone. */
    buffer_printf(&options,
                  "userxattr,%sindex=off,xino=on,upperdir=%d/upper,workdir=%d/work,lowerdir=%d",
                  sandbox->is_durable ? "" : "volatile,", container, container, layer);
    for (size_t i = sandbox->layers->count; i-- > 0;) {
        tree_add_lower(&layers, open_part(store, sandbox->layers->items[i], err));
        if (container < 0 || layers.layers[layers.count - 1] < 0)
            return -1;
        buffer_printf(&options, ":%d", layers.layers[layers.count - 1]);
    }
    if (mount("overlay", name_in(scratch, "root").text, "overlay", MS_NODEV, options.data) < 0)
        return fail(
            err, errno,
            "cannot mount the image: %s; overlayfs needs Linux 5.12 or later, and the store "
            "(%s) on a local file system",
            strerror(errno), sandbox->store);
    return open_part(scratch, "root", err);
}

static int mount_edits(const struct sandbox *sandbox, int root, bool shared, struct error *err)
{
    for (size_t i = 0; i < sandbox->edits.count; i++) {
        const struct edit *edit = &sandbox->edits.items[i];
        if ((edit->kind == EDIT_BIND_SHARED) == shared && !is_on_own_mount(edit->path) &&
            mount_edit(root, edit) < 0)
            return fail_errno(err, "cannot put %s into the container", edit->path);
    }
    return 0;
}

/* Returns the root, with the image's files and the edits. */
static int mount_image(const struct sandbox *sandbox, int store, int scratch, struct error *err)
{
    if (mkdirat(scratch, "layer", 0755) < 0 || mkdirat(scratch, "root", 0755) < 0)
        return fail_errno(err, "cannot prepare the container's files");

    autoclose int layer = open_part(scratch, "layer", err);
    if (layer < 0 || generate_layer(sandbox, layer, err) < 0)
        return -1;

    autoclose int root = mount_overlay(sandbox, store, scratch, layer, err);
    if (root < 0 || mount_edits(sandbox, root, false, err) < 0)
        return -1;
    if (restrict_in(root, "", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID) < 0 ||
        (!sandbox->read_only && unlock_in(root, "") < 0))
        return fail_errno(err, "cannot make mounts read-only (this needs Linux 5.12 or later)");
    return mount_edits(sandbox, root, true, err) < 0 ? -1 : take_fd(&root);
}

struct kernel_job {
    const struct sandbox *sandbox;
    int scratch;
    int result;
    struct error error;
};

static void *do_kernel_job(void *argument)
{
    struct kernel_job *job = argument;

    job->result = mount_kernel_files(job->sandbox, job->scratch, &job->error);
    return nullptr;
}

/* The image and the kernel's files take about as long, so they are mounted side by side. */
static int mount_both(const struct sandbox *sandbox, int store, int scratch, struct error *err)
{
    struct kernel_job job = {sandbox, scratch};
    pthread_t thread;

    if ((errno = pthread_create(&thread, nullptr, do_kernel_job, &job)) != 0)
        return fail_errno(err, "cannot start the container");

    autoclose int root = mount_image(sandbox, store, scratch, err);
    pthread_join(thread, nullptr);
    if (root < 0 || job.result < 0)
        return root < 0 ? -1 : (*err = job.error, -1);
    for (size_t i = 0; i < LENGTH(kernel_folders); i++)
        if (mount_in(root, name_in(scratch, kernel_folders[i]).text, kernel_folders[i], nullptr,
                     MS_MOVE, nullptr) < 0)
            return fail_errno(err, "cannot mount /%s", kernel_folders[i]);
    return take_fd(&root);
}

/* A volume with no name lies in the writable layer, and lasts as long as that. It never changes
 * what another mount allows. */
static int mount_nameless(const struct sandbox *sandbox, int root, const struct mount *mount)
{
    autoclose int place = open_in_root(root, mount->target, O_PATH | O_DIRECTORY, 0);
    struct stat own, whole;

    if (mount->read_only == sandbox->read_only || place < 0 || fstat(place, &own) < 0 ||
        fstat(root, &whole) < 0 || own.st_dev != whole.st_dev || own.st_ino == whole.st_ino)
        return 0;
    if (bind_in(root, name_in(place, "").text, mount->target) < 0)
        return -1;
    return mount->read_only ? restrict_in(root, mount->target, MOUNT_ATTR_RDONLY)
                            : unlock_in(root, mount->target);
}

static int mount_for_user(const struct sandbox *sandbox, int root, const struct mount *mount)
{
    struct stat st = {.st_mode = S_IFDIR};

    if (mount->kind == MOUNT_VOLUME)
        return mount_nameless(sandbox, root, mount);
    if (mount->kind == MOUNT_BIND && stat(mount->source, &st) < 0)
        return -1;
    /* The generated layer has the place, unless another mount lies over it. */
    if (make_place(root, mount->target,
                   &(struct edit){EDIT_BIND, .is_directory = S_ISDIR(st.st_mode)}) < 0)
        return -1;
    if (mount->kind == MOUNT_TMPFS) {
        autofree char *options = strlist_join(&mount->options, ",");
        return mount_in(root, "tmpfs", mount->target, "tmpfs",
                        MS_NOSUID | MS_NODEV | mount->flags | (mount->read_only ? MS_RDONLY : 0),
                        options);
    }
    if (bind_in(root, mount->source, mount->target) < 0)
        return -1;
    return restrict_in(root, mount->target,
                       MOUNT_ATTR_NOSUID | (mount->read_only ? MOUNT_ATTR_RDONLY : 0));
}

static int by_target(const void *a, const void *b)
{
    return strcmp(((const struct mount *)a)->target, ((const struct mount *)b)->target);
}

static int mount_all_for_user(const struct sandbox *sandbox, int root, struct error *err)
{
    if (sandbox->mount_count > 0) /* a parent then comes before what is mounted in it */
        qsort(sandbox->mounts, sandbox->mount_count, sizeof *sandbox->mounts, by_target);
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        const struct mount *mount = &sandbox->mounts[i];
        if (mount_for_user(sandbox, root, mount) == 0)
            continue;
        error_set_errno(err, "cannot mount %s at %s", mount->source ? mount->source : "a tmpfs",
                        mount->target);
        if (err->code == ENOTDIR)
            error_append(err, "; one is a file and the other a directory");
        return -1;
    }
    return 0;
}

/* Any directory serves for it, since nobody else sees this namespace. */
static int mount_scratch(int store, struct error *err)
{
    if (store < 0 || chdir("/proc/self/fd") < 0 ||
        mount("tmpfs", name_in(store, "drafts").text, "tmpfs", MS_NODEV, "mode=755") < 0)
        return fail_errno(err, "cannot prepare the container's files");
    return open_part(store, "drafts", err);
}

int mount_files_only(const struct sandbox *sandbox, struct error *err)
{
    autoclose int store = open(sandbox->store, O_PATH | O_CLOEXEC);
    autoclose int scratch = mount_scratch(store, err);
    autoclose int root = scratch < 0 ? -1 : mount_image(sandbox, store, scratch, err);

    return root < 0 || mount_all_for_user(sandbox, root, err) < 0 ? -1 : take_fd(&root);
}

int enter_root(const struct sandbox *sandbox, struct error *err)
{
    autoclose int store = open(sandbox->store, O_PATH | O_CLOEXEC);
    autoclose int scratch = mount_scratch(store, err);
    autoclose int root = scratch < 0 ? -1 : mount_both(sandbox, store, scratch, err);

    if (root < 0 || mount_all_for_user(sandbox, root, err) < 0)
        return -1;
    make_place(root, sandbox->directory, &(struct edit){EDIT_DIRECTORY});
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return fail_errno(err, "cannot enter the container's root");
    if (chdir(sandbox->directory) < 0)
        return fail_errno(err, "cannot enter the working directory %s", sandbox->directory);
    return 0;
}
