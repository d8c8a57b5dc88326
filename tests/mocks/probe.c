/* Does in a container what no shell can:
 *
 *     probe calls                   prints how the filter answers some system calls
 *     probe become ID PROGRAM...    switches user from a second thread and execs, as gosu does
 *     probe open PATH...            prints how opening each ends
 *     probe xattr PATH NAME         prints an extended attribute */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

static void show(const char *name, long result)
{
    printf("%s=%s\n", name, result >= 0 ? "ok" : strerrorname_np(errno));
}

static void try_calls()
{
    int policy;

    show("get_mempolicy", syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0));
    show("set_mempolicy", syscall(SYS_set_mempolicy, 0, nullptr, 0));
    show("mbind", syscall(SYS_mbind, nullptr, 0, 0, nullptr, 0, 0));
    show("unshare", unshare(CLONE_NEWUSER));
    show("clone3", syscall(SYS_clone3, nullptr, 0));
    show("keyctl", syscall(SYS_keyctl, 0, -3, 0));
    show("io_uring", syscall(SYS_io_uring_setup, 1, nullptr));
    show("tiocsti", syscall(SYS_ioctl, 0, TIOCSTI | 1UL << 32, "x"));
    show("open_setuid", open("/tmp/new", O_CREAT | O_WRONLY, S_ISUID | 0755));
    show("open_stray_mode", syscall(SYS_openat, AT_FDCWD, "/", O_RDONLY, -1));
    show("fchmodat2", syscall(452, AT_FDCWD, "/bin/busybox", S_ISUID | 0755, 0));
    show("chmod_init", chmod("/proc/1/exe", S_ISUID));
}

static void *become(void *argument)
{
    char **words = argument;
    unsigned id = (unsigned)strtoul(words[0], nullptr, 10);

    if (setgroups(0, nullptr) == 0 && setgid(id + 1) == 0 && setuid(id) == 0)
        execvp(words[1], words + 1);
    perror("probe");
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    char value[64] = "";
    pthread_t thread;

    if (argc == 2 && strcmp(argv[1], "calls") == 0)
        try_calls();
    else if (argc > 2 && strcmp(argv[1], "open") == 0)
        for (char **path = argv + 2; *path; path++)
            show(*path, open(*path, O_RDWR));
    else if (argc > 3 && strcmp(argv[1], "become") == 0)
        return pthread_create(&thread, nullptr, become, argv + 2) || pthread_join(thread, nullptr);
    else if (argc == 4 && getxattr(argv[2], argv[3], value, sizeof value - 1) >= 0)
        puts(value);
    else
        return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
