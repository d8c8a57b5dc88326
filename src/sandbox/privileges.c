#include "sandbox/privileges.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"

/* Calls that are newer than the filter's rules are absent. From 424 on, every architecture numbers
 * them alike; 451 is cachestat, of Linux 6.5. */
#define REFUSE_NEWER_CALLS                                                                         \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),                         \
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 451, 0, 1),                                            \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS)

#include "filter_programs.h"

/* Docker's, without SETFCAP: a file capability that root's container set would work on the host. */
#define CONTAINER_CAPABILITIES                                                                     \
    (FILE_ACCESS | BIT(CAP_CHOWN) | BIT(CAP_FSETID) | BIT(CAP_KILL) | BIT(CAP_SETGID) |            \
     BIT(CAP_SETUID) | BIT(CAP_SETPCAP) | BIT(CAP_NET_BIND_SERVICE) | BIT(CAP_NET_RAW) |           \
     BIT(CAP_SYS_CHROOT) | BIT(CAP_MKNOD) | BIT(CAP_AUDIT_WRITE))
#define INIT_CAPABILITIES                                                                          \
    (CONTAINER_CAPABILITIES | BIT(CAP_SYS_PTRACE) | BIT(CAP_SYS_ADMIN) | BIT(CAP_SETFCAP))

static int set_capabilities(uint32_t held, uint32_t inheritable)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{held, held, inheritable}};

    return (int)syscall(SYS_capset, &header, sets);
}

int drop_init_privileges(struct error *err)
{
    /* Init still maps the host's gpubox and holds the caller's environment, so nothing in the
     * container may look into it. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        set_capabilities(INIT_CAPABILITIES, 0) < 0)
        return fail_errno(err, "cannot drop privileges");
    return 0;
}

static int load_filter(const struct sock_filter *steps, size_t count, unsigned flags)
{
    struct sock_fprog program = {(unsigned short)count, (struct sock_filter *)steps};

    /* Before Linux 5.16, a filter would turn on mitigations that slow every computation. */
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
}

int drop_command_privileges(bool is_root, bool caller_is_root, int *listener)
{
    uint32_t ambient = caller_is_root && !is_root ? FILE_ACCESS : 0;

    for (unsigned long capability = 0;; capability++) {
        if (capability < 32 && CONTAINER_CAPABILITIES & BIT(capability))
            continue;
        if (prctl(PR_CAPBSET_DROP, capability) == 0)
            continue;
        if (errno != EINVAL)
            return -1;
        break;
    }
    if (set_capabilities(is_root ? CONTAINER_CAPABILITIES : ambient, ambient) < 0 ||
        (ambient && (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0) < 0 ||
                     prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_FOWNER, 0, 0) < 0)))
        return -1;
    *listener =
        load_filter(supervised_filter, LENGTH(supervised_filter), SECCOMP_FILTER_FLAG_NEW_LISTENER);
    if (*listener < 0 && errno == EBUSY)
        return load_filter(unsupervised_filter, LENGTH(unsupervised_filter), 0);
    return *listener < 0 ? -1 : 0;
}
