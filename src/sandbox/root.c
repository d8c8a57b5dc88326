/* Every place to mount on is opened inside the new root and named by its descriptor. Meanwhile the
 * working directory is /proc/self/fd, so a descriptor's name is just its number, which also lets
 * hundreds of layers fit in the one page that mount(2) takes. */
#include "sandbox/root.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#ifndef MOUNT_ATTR_SIZE_VER0 /* glibc before 2.36 */
#include <linux/mount.h>
#endif

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "sandbox/generated.h"

#define PLAIN (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const char *const devices[] = {"null", "zero", "full", "random", "urandom", "tty"};
static const char *const device_links[][2] = {
    {"fd", "/proc/self/fd"},       {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"},
    {"stderr", "/proc/self/fd/2"}, {"ptmx", "pts/ptmx"},
};

/* Docker's lists. When root runs the container it is uid 0 to the kernel, which is all that these
 * check. Ours are /proc/driver, and what is mounted below the host's /sys. */
static const char *const read_only_paths[] = {
    "proc/bus", "proc/driver", "proc/fs", "proc/irq", "proc/sys", "proc/sysrq-trigger",
};
static const char *const masked_paths[] = {
    "proc/acpi",       "proc/asound",        "proc/interrupts",  "proc/kcore",
    "proc/keys",       "proc/latency_stats", "proc/sched_debug", "proc/scsi",
    "proc/timer_list", "proc/timer_stats",   "sys/firmware",     "sys/devices/virtual/powercap",
    "sys/fs/bpf",      "sys/fs/pstore",      "sys/kernel/debug", "sys/kernel/tracing",
};

struct builder {
    const struct sandbox *sandbox;
    int scratch; /* a tmpfs: "layer", "root", "empty", and files to mount over those of /proc */
    int root;
    int dev;
};

static void builder_clear(struct builder *builder)
{
    close_fd(&builder->scratch);
    close_fd(&builder->root);
    close_fd(&builder->dev);
}

static struct label name_in(int dir, const char *name)
{
    struct label label;

    snprintf(label.text, sizeof label.text, "%d%s%s", dir, *name ? "/" : "", name);
    return label;
}

static int find(const struct builder *builder, const char *path)
{
    return open_in_root(builder->root, path, O_PATH, 0);
}

static int mount_at(const struct builder *builder, const char *source, const char *path,
                    const char *type, unsigned long flags, const char *options)
{
    autoclose int target = find(builder, path);

    return target < 0 ? -1 : mount(source, name_in(target, "").text, type, flags, options);
}

static int bind_at(const struct builder *builder, const char *source, const char *path)
{
    return mount_at(builder, source, path, NULL, MS_BIND | MS_REC, NULL);
}

static int restrict_at(const struct builder *builder, const char *path, unsigned flags,
                       struct mount_attr attributes)
{
    autoclose int target = find(builder, path);

    return (int)syscall(SYS_mount_setattr, target, "", AT_EMPTY_PATH | flags, &attributes,
                        sizeof attributes);
}

static int mount_overlay(struct builder *builder, int store, int layer, struct error *err)
{
    const struct sandbox *sandbox = builder->sandbox;
    autofree char *path = path_join("containers", sandbox->id);
    autoclose int container = openat(store, path, O_PATH | O_CLOEXEC);
    AUTO(buffer) options = {0};
    AUTO(tree) layers = {0}; /* opened again: overlayfs takes only this namespace's mounts */

    if (mkdirat(container, "upper", 0755) < 0 || mkdirat(container, "work", 0700) < 0)
        return fail_errno(err, "cannot make the container's writable layer in %s", sandbox->store);
    /* Without volatile, the unmount would sync the store's whole file system. */
    buffer_printf(&options,
                  "userxattr,volatile,xino=on,upperdir=%d/upper,workdir=%d/work,lowerdir=%d",
                  container, container, layer);
    for (size_t i = sandbox->layers->count; i-- > 0;) {
        autofree char *tree = xasprintf("layers/%s/tree", sandbox->layers->items[i]);
        tree_add_lower(&layers, openat(store, tree, O_PATH | O_CLOEXEC));
        buffer_printf(&options, ":%d", layers.layers[layers.count - 1]);
    }
    if (mount("overlay", name_in(builder->scratch, "root").text, "overlay", MS_NODEV, options.data))
        return fail(
            err, errno,
            "cannot mount the image: %s; overlayfs needs Linux 5.12 or later, and the store "
            "(%s) on a local file system",
            strerror(errno), sandbox->store);
    builder->root = openat(builder->scratch, "root", O_PATH | O_CLOEXEC);
    return 0;
}

static int mount_image(struct builder *builder, struct error *err)
{
    autoclose int store = open(builder->sandbox->store, O_PATH | O_CLOEXEC);

    /* Any directory serves for the scratch space, since nobody else sees this namespace. */
    if (store < 0 || mount("tmpfs", name_in(store, "drafts").text, "tmpfs", MS_NODEV, NULL) < 0 ||
        (builder->scratch = openat(store, "drafts", O_PATH | O_CLOEXEC)) < 0 ||
        mkdirat(builder->scratch, "layer", 0755) < 0 ||
        mkdirat(builder->scratch, "root", 0755) < 0 || mkdirat(builder->scratch, "empty", 0555) < 0)
        return fail_errno(err, "cannot prepare the container's files");

    autoclose int layer = openat(builder->scratch, "layer", O_PATH | O_CLOEXEC);
    if (generate_layer(builder->sandbox, layer, err) < 0)
        return -1;
    return mount_overlay(builder, store, layer, err);
}

static int mount_dev(struct builder *builder)
{
    if (mount_at(builder, "tmpfs", "dev", "tmpfs", MS_NOSUID, "mode=755,size=64m") < 0 ||
        (builder->dev = find(builder, "dev")) < 0 || mkdirat(builder->dev, "pts", 0755) < 0 ||
        mkdirat(builder->dev, "shm", 0755) < 0 || mkdirat(builder->dev, "mqueue", 0755) < 0)
        return -1;
    for (size_t i = 0; i < LENGTH(device_links); i++)
        if (symlinkat(device_links[i][1], builder->dev, device_links[i][0]) < 0)
            return -1;
    for (size_t i = 0; i < LENGTH(devices); i++) {
        autofree char *source = path_join("/dev", devices[i]);
        if (mknodat(builder->dev, devices[i], S_IFREG | 0644, 0) < 0 ||
            mount(source, name_in(builder->dev, devices[i]).text, NULL, MS_BIND, NULL) < 0)
            return -1;
    }
    return 0;
}

static int mount_proc_and_sys(const struct builder *builder, struct error *err)
{
    const struct sandbox *sandbox = builder->sandbox;

    if (sandbox->shares_pids ? bind_at(builder, "/proc", "proc")
                             : mount_at(builder, "proc", "proc", "proc", PLAIN, NULL))
        return fail(err, errno, "cannot mount /proc: %s; inside another container, try --pid host",
                    strerror(errno));
    /* A sysfs of its own lists the container's network devices. It needs a network namespace. */
    if (sandbox->network != NETWORK_HOST &&
        mount_at(builder, "sysfs", "sys", "sysfs", PLAIN | MS_RDONLY, NULL) == 0)
        bind_at(builder, "/sys/fs/cgroup", "sys/fs/cgroup");
    else if (bind_at(builder, "/sys", "sys") < 0)
        return fail_errno(err, "cannot mount /sys");
    return 0;
}

static int protect_kernel_files(const struct builder *builder, struct error *err)
{
    for (size_t i = 0; i < LENGTH(read_only_paths); i++) {
        autoclose int fd = find(builder, read_only_paths[i]);
        struct label name = name_in(fd, "");

        if (fd >= 0 && mount(name.text, name.text, NULL, MS_BIND | MS_REC, NULL) < 0)
            return fail_errno(err, "cannot protect /%s", read_only_paths[i]);
    }
    for (size_t i = 0; i < LENGTH(masked_paths); i++) {
        autoclose int fd = find(builder, masked_paths[i]);
        struct stat st;

        if (fd >= 0 &&
            (fstat(fd, &st) < 0 ||
             mount(S_ISDIR(st.st_mode) ? name_in(builder->scratch, "empty").text : "/dev/null",
                   name_in(fd, "").text, NULL, MS_BIND, NULL) < 0))
            return fail_errno(err, "cannot mask /%s", masked_paths[i]);
    }
    return 0;
}

/* Makes what the generated layer could not, because another mount lies over it. */
static int make_place(const struct builder *builder, const char *path, const struct edit *edit)
{
    autoclose int existing = find(builder, path);

    if (existing >= 0 || errno != ENOENT)
        return existing < 0 ? -1 : 0;

    autofree char *parent_path = path_parent(path);
    if (make_place(builder, parent_path, &(struct edit){EDIT_DIRECTORY}) < 0)
        return -1;

    autoclose int parent = find(builder, parent_path);
    return make_edit(parent, path_name(path), edit);
}

static int cover_kernel_file(const struct builder *builder, const struct edit *edit, size_t index)
{
    autofree char *name = xasprintf("%zu", index);

    if (make_edit(builder->scratch, name, edit) < 0)
        return -1;
    return bind_at(builder, name_in(builder->scratch, name).text, edit->path);
}

static int mount_edit(const struct builder *builder, const struct edit *edit, size_t index)
{
    if (edit->kind == EDIT_FILE && after_prefix(edit->path, "/proc/"))
        return cover_kernel_file(builder, edit, index);
    if (is_on_own_mount(edit->path) && make_place(builder, edit->path, edit) < 0)
        return -1;
    if (edit->kind != EDIT_DEVICE && edit->kind != EDIT_BIND && edit->kind != EDIT_BIND_SHARED)
        return 0;
    if (bind_at(builder, edit->source, edit->path) < 0)
        return -1;
    if (edit->kind != EDIT_BIND_SHARED)
        return 0;
    return restrict_at(
        builder, edit->path, AT_RECURSIVE,
        (struct mount_attr){MOUNT_ATTR_NOEXEC | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV});
}

static int mount_edits(const struct builder *builder, bool shared, struct error *err)
{
    const struct edit_list *edits = &builder->sandbox->edits;

    for (size_t i = 0; i < edits->count; i++)
        if ((edits->items[i].kind == EDIT_BIND_SHARED) == shared &&
            mount_edit(builder, &edits->items[i], i) < 0)
            return fail_errno(err, "cannot put %s into the container", edits->items[i].path);
    return 0;
}

/* One call makes all mounts so far read-only, which is much faster than one for each. A device
 * still works on such a mount, but its node cannot be changed. */
static int seal(const struct builder *builder)
{
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};

    if (restrict_at(builder, "", AT_RECURSIVE,
                    (struct mount_attr){MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID}) < 0 ||
        restrict_at(builder, "dev", 0, writable) < 0 ||
        restrict_at(builder, "proc", 0, writable) < 0)
        return -1;
    return builder->sandbox->read_only ? 0 : restrict_at(builder, "", 0, writable);
}

static int mount_ipc(const struct builder *builder)
{
    const struct sandbox *sandbox = builder->sandbox;
    autofree char *options =
        sandbox->shm_size ? xasprintf("size=%" PRIu64, sandbox->shm_size) : NULL;

    if (mount_at(builder, "devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
                 "newinstance,ptmxmode=0666,mode=0620") < 0)
        return -1;
    if (sandbox->shares_ipc)
        return bind_at(builder, "/dev/shm", "dev/shm");
    mount_at(builder, "mqueue", "dev/mqueue", "mqueue", PLAIN, NULL); /* not in every kernel */
    return mount_at(builder, "shm", "dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, options);
}

static int mount_for_user(const struct builder *builder, const struct mount *mount)
{
    struct stat st = {.st_mode = S_IFDIR};

    if (mount->kind == MOUNT_BIND && stat(mount->source, &st) < 0)
        return -1;
    if (make_place(builder, mount->target,
                   &(struct edit){EDIT_BIND, .is_directory = S_ISDIR(st.st_mode)}) < 0)
        return -1;
    if (mount->kind == MOUNT_TMPFS) {
        autofree char *options = strlist_join(&mount->options, ",");
        return mount_at(builder, "tmpfs", mount->target, "tmpfs",
                        MS_NOSUID | MS_NODEV | mount->flags | (mount->read_only ? MS_RDONLY : 0),
                        options);
    }
    if (mount->kind == MOUNT_VOLUME) /* with no name, it lasts as long as the writable layer */
        return 0;
    if (bind_at(builder, mount->source, mount->target) < 0)
        return -1;
    return restrict_at(
        builder, mount->target, AT_RECURSIVE,
        (struct mount_attr){MOUNT_ATTR_NOSUID | (mount->read_only ? MOUNT_ATTR_RDONLY : 0)});
}

static int by_target(const void *a, const void *b)
{
    return strcmp(((const struct mount *)a)->target, ((const struct mount *)b)->target);
}

static int mount_all_for_user(const struct builder *builder, struct error *err)
{
    const struct sandbox *sandbox = builder->sandbox;

    if (sandbox->mount_count > 0) /* a parent then comes before what is mounted in it */
        qsort(sandbox->mounts, sandbox->mount_count, sizeof *sandbox->mounts, by_target);
    for (size_t i = 0; i < sandbox->mount_count; i++) {
        const struct mount *mount = &sandbox->mounts[i];
        if (mount_for_user(builder, mount) == 0)
            continue;
        error_set_errno(err, "cannot mount %s at %s", mount->source ? mount->source : "a tmpfs",
                        mount->target);
        if (err->code == ENOTDIR)
            error_append(err, "; one is a file and the other a directory");
        return -1;
    }
    return 0;
}

int enter_root(const struct sandbox *sandbox, struct error *err)
{
    AUTO(builder) builder = {sandbox, -1, -1, -1};

    if (chdir("/proc/self/fd") < 0)
        return fail_errno(err, "cannot enter /proc/self/fd");
    if (mount_image(&builder, err) < 0)
        return -1;
    if (mount_dev(&builder) < 0)
        return fail_errno(err, "cannot set up /dev");
    if (mount_proc_and_sys(&builder, err) < 0 || mount_edits(&builder, false, err) < 0 ||
        protect_kernel_files(&builder, err) < 0)
        return -1;
    if (seal(&builder) < 0)
        return fail_errno(err, "cannot make mounts read-only (this needs Linux 5.12 or later)");
    if (mount_ipc(&builder) < 0)
        return fail_errno(err, "cannot mount /dev/pts and /dev/shm");
    if (mount_edits(&builder, true, err) < 0 || mount_all_for_user(&builder, err) < 0)
        return -1;
    make_place(&builder, sandbox->directory, &(struct edit){EDIT_DIRECTORY});
    if (fchdir(builder.root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
        umount2(".", MNT_DETACH) < 0)
        return fail_errno(err, "cannot enter the container's root");
    if (chdir(sandbox->directory) < 0)
        return fail_errno(err, "cannot enter the working directory %s", sandbox->directory);
    return 0;
}
