#include "sandbox/modes.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

#ifndef SYS_chmod
#define SYS_chmod (-1)
#endif

bool is_chmod_call(const struct seccomp_notif *call)
{
    return call->data.nr == SYS_chmod || call->data.nr == SYS_fchmod ||
           call->data.nr == SYS_fchmodat;
}

static int open_of_process(unsigned pid, const char *name)
{
    autofree char *path = xasprintf("/proc/%u/%s", pid, name);

    return open(path, O_PATH | O_CLOEXEC);
}

static int open_descriptor(unsigned pid, int fd)
{
    autofree char *name = fd == AT_FDCWD ? xstrdup("cwd") : xasprintf("fd/%d", fd);

    return open_of_process(pid, name);
}

static int open_path(unsigned pid, int dir, uint64_t address)
{
    char path[PATH_MAX + 1] = "";
    struct iovec here = {path, PATH_MAX}, there = {(void *)(uintptr_t)address, PATH_MAX};
    uint64_t fd;

    if (process_vm_readv((pid_t)pid, &here, 1, &there, 1, 0) <= 0)
        return -1;
    if (!*path)
        return errno = ENOENT, -1;

    /* libc changes the mode of an O_PATH descriptor this way. */
    const char *own_fd = after_prefix(path, "/proc/self/fd/");
    if (own_fd && parse_number(own_fd, INT_MAX, &fd))
        return open_descriptor(pid, (int)fd);

    /* No other link in /proc is followed: init's own lead to the host. */
    autoclose int start = *path == '/' ? open_of_process(pid, "root") : open_descriptor(pid, dir);
    if (start < 0)
        return -1;
    return *path == '/' ? open_in_root(start, path, O_PATH, 0)
                        : open_without_magic(start, path, O_PATH);
}

int chmod_on_behalf(int listener, const struct seccomp_notif *call)
{
    const __u64 *arguments = call->data.args;
    bool has_dir = call->data.nr == SYS_fchmodat;
    mode_t mode = (mode_t)arguments[has_dir ? 2 : 1];
    autoclose int file =
        call->data.nr == SYS_fchmod
            ? open_descriptor(call->pid, (int)arguments[0])
            : open_path(call->pid, has_dir ? (int)arguments[0] : AT_FDCWD, arguments[has_dir]);
    struct stat st;

    /* If the call still waits, the pid has not passed to another process. */
    if (file < 0 || fstat(file, &st) < 0 ||
        ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) < 0 ||
        chmod(fd_path(file).text, mode & (S_ISDIR(st.st_mode) ? 03777 : 01777)) < 0)
        return errno;
    return 0;
}
