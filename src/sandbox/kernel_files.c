#include "sandbox/kernel_files.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "sandbox/generated.h"
#include "sandbox/mounter.h"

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

static int mount_dev(int scratch)
{
    if (mount_in(scratch, "tmpfs", "dev", "tmpfs", MS_NOSUID, "mode=755,size=64m") < 0)
        return -1;

    autoclose int dev = openat(scratch, "dev", O_PATH | O_CLOEXEC);
    if (mkdirat(dev, "pts", 0755) < 0 || mkdirat(dev, "shm", 0755) < 0 ||
        mkdirat(dev, "mqueue", 0755) < 0)
        return -1;
    for (size_t i = 0; i < LENGTH(device_links); i++)
        if (symlinkat(device_links[i][1], dev, device_links[i][0]) < 0)
            return -1;
    for (size_t i = 0; i < LENGTH(devices); i++) {
        autofree char *source = path_join("/dev", devices[i]);
        if (mknodat(dev, devices[i], S_IFREG | 0644, 0) < 0 ||
            mount(source, name_in(dev, devices[i]).text, nullptr, MS_BIND, nullptr) < 0)
            return -1;
    }
    return 0;
}

static int mount_proc_and_sys(const struct sandbox *sandbox, int scratch, struct error *err)
{
    if (sandbox->shares_pids ? bind_in(scratch, "/proc", "proc")
                             : mount_in(scratch, "proc", "proc", "proc", PLAIN, nullptr))
        return fail(err, errno, "cannot mount /proc: %s; inside another container, try --pid host",
                    strerror(errno));
    /* A sysfs of its own lists the container's network devices. It needs a network namespace. */
    if (sandbox->network != NETWORK_HOST &&
        mount_in(scratch, "sysfs", "sys", "sysfs", PLAIN | MS_RDONLY, nullptr) == 0)
        bind_in(scratch, "/sys/fs/cgroup", "sys/fs/cgroup");
    else if (bind_in(scratch, "/sys", "sys") < 0)
        return fail_errno(err, "cannot mount /sys");
    return 0;
}

static int apply_edit(int scratch, const struct edit *edit, size_t index)
{
    if (edit->kind != EDIT_FILE || !after_prefix(edit->path, "/proc/"))
        return make_place(scratch, edit->path, edit) < 0 ? -1 : mount_edit(scratch, edit);

    autofree char *name = xasprintf("%zu", index);
    if (make_edit(scratch, name, edit) < 0)
        return -1;
    return bind_in(scratch, name_in(scratch, name).text, edit->path);
}

static int protect(int scratch, struct error *err)
{
    for (size_t i = 0; i < LENGTH(read_only_paths); i++) {
        autoclose int fd = openat(scratch, read_only_paths[i], O_PATH | O_CLOEXEC);
        struct label name = name_in(fd, "");

        if (fd >= 0 && mount(name.text, name.text, nullptr, MS_BIND | MS_REC, nullptr) < 0)
            return fail_errno(err, "cannot protect /%s", read_only_paths[i]);
    }
    for (size_t i = 0; i < LENGTH(masked_paths); i++) {
        autoclose int fd = openat(scratch, masked_paths[i], O_PATH | O_CLOEXEC);
        struct label empty = name_in(scratch, "empty");
        struct stat st;

        if (fd >= 0 &&
            (fstat(fd, &st) < 0 || mount(S_ISDIR(st.st_mode) ? empty.text : "/dev/null",
                                         name_in(fd, "").text, nullptr, MS_BIND, nullptr) < 0))
            return fail_errno(err, "cannot mask /%s", masked_paths[i]);
    }
    /* One call for a whole tree is much faster than one for each mount. A device still works on a
     * read-only mount, but its node cannot be changed. */
    for (size_t i = 0; i < LENGTH(kernel_folders); i++)
        if (restrict_in(scratch, kernel_folders[i], MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID) < 0 ||
            (!equal(kernel_folders[i], "sys") && unlock_in(scratch, kernel_folders[i]) < 0))
            return fail_errno(err, "cannot make mounts read-only (this needs Linux 5.12 or later)");
    return 0;
}

static int mount_ipc(const struct sandbox *sandbox, int scratch)
{
    autofree char *options =
        sandbox->shm_size ? xasprintf("size=%" PRIu64, sandbox->shm_size) : nullptr;

    if (mount_in(scratch, "devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
                 "newinstance,ptmxmode=0666,mode=0620") < 0)
        return -1;
    if (sandbox->shares_ipc)
        return bind_in(scratch, "/dev/shm", "dev/shm");
    mount_in(scratch, "mqueue", "dev/mqueue", "mqueue", PLAIN, nullptr); /* not in every kernel */
    return mount_in(scratch, "shm", "dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, options);
}

int mount_kernel_files(const struct sandbox *sandbox, int scratch, struct error *err)
{
    if (make_kernel_folders(scratch) < 0 || mkdirat(scratch, "empty", 0555) < 0 ||
        mount_dev(scratch) < 0)
        return fail_errno(err, "cannot set up /dev");
    if (mount_proc_and_sys(sandbox, scratch, err) < 0)
        return -1;
    for (size_t i = 0; i < sandbox->edits.count; i++) {
        const struct edit *edit = &sandbox->edits.items[i];
        if (is_on_own_mount(edit->path) && apply_edit(scratch, edit, i) < 0)
            return fail_errno(err, "cannot put %s into the container", edit->path);
    }
    if (protect(scratch, err) < 0)
        return -1;
    return mount_ipc(sandbox, scratch) < 0 ? fail_errno(err, "cannot mount /dev/pts and /dev/shm")
                                           : 0;
}
