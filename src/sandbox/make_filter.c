/* Prints the container's seccomp filters as C, at build time. One passes some calls to the
 * container's init; the other is for a machine where that cannot be had. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRETEND SCMP_ACT_ERRNO(0)
#define REFUSE SCMP_ACT_ERRNO(EPERM)
#define ABSENT SCMP_ACT_ERRNO(ENOSYS)

/* What Docker refuses too, and no check of a capability on the host would. Unlike Docker, we leave
 * the NUMA calls alone: NCCL and data loaders use them. */
#define REFUSED_CALLS                                                                              \
    "add_key bpf fanotify_init fsconfig fsmount fsopen fspick io_uring_enter io_uring_register "   \
    "io_uring_setup keyctl mount mount_setattr move_mount open_by_handle_at open_tree "            \
    "perf_event_open pivot_root quotactl quotactl_fd request_key setns sysfs syslog umount "       \
    "umount2 uselib userfaultfd ustat vm86 vm86old"
/* Their flags lie in memory, where a filter cannot look. libc falls back to the older calls. */
#define OPAQUE_CALLS "clone3 openat2"
/* There is one user, so these succeed and change nothing. */
#define PRETENDED_CALLS                                                                            \
    "chown chown32 fchown fchown32 fchownat lchown lchown32 setfsgid setfsgid32 setfsuid "         \
    "setfsuid32 setgid32 setgroups setgroups32 setregid32 setresgid32 setresuid32 setreuid32 "     \
    "setuid32"
#define SWITCHING_CALLS "setgid setregid setresgid setresuid setreuid setuid"

static scmp_filter_ctx filter;

static void add(const char *names, uint32_t action, const struct scmp_arg_cmp *conditions,
                unsigned count)
{
    for (const char *next = names; *next; next += strspn(next, " ")) {
        char name[32];
        int length = (int)strcspn(next, " ");

        snprintf(name, sizeof name, "%.*s", length, next);
        next += length;

        int call = seccomp_syscall_resolve_name(name);
        if (call == __NR_SCMP_ERROR ||
            seccomp_rule_add_array(filter, action, call, count, conditions) < 0) {
            fprintf(stderr, "libseccomp refuses the rule for %s\n", name);
            exit(EXIT_FAILURE);
        }
    }
}

static void add_if_any(const char *names, uint32_t action, unsigned argument, uint32_t bits)
{
    for (; bits; bits &= bits - 1)
        add(names, action, &SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, bits & -bits, bits & -bits), 1);
}

/* The kernel reads only the low half of these arguments. */
static void add_if_equal(const char *names, uint32_t action, unsigned argument, uint32_t value)
{
    add(names, action, &SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value), 1);
}

/* Unless the flags ask for a new file, the mode after them is whatever its register held. */
static void refuse_creation(const char *name, unsigned flags_argument, uint32_t mode)
{
    const uint32_t ways[] = {O_CREAT, O_TMPFILE & ~O_DIRECTORY};

    for (size_t i = 0; i < 2; i++) {
        const struct scmp_arg_cmp conditions[] = {
            SCMP_CMP(flags_argument, SCMP_CMP_MASKED_EQ, ways[i], ways[i]),
            SCMP_CMP(flags_argument + 1, SCMP_CMP_MASKED_EQ, mode, mode),
        };
        add(name, REFUSE, conditions, 2);
    }
}

static void add_rules(bool supervised)
{
    const uint32_t set_id = S_ISUID | S_ISGID, ask = supervised ? SCMP_ACT_NOTIFY : REFUSE;

    add(REFUSED_CALLS, REFUSE, nullptr, 0);
    add(OPAQUE_CALLS, ABSENT, nullptr, 0);
    add(PRETENDED_CALLS, PRETEND, nullptr, 0);
    add(SWITCHING_CALLS, supervised ? SCMP_ACT_NOTIFY : PRETEND, nullptr, 0);
    /* Other namespaces need a capability that only a new user namespace would give. */
    add_if_any("clone", REFUSE, 0, CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS);
    add_if_any("unshare", REFUSE, 0, CLONE_NEWNET | CLONE_NEWNS);
    add("unshare", ask,
        &SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS, CLONE_NEWUSER), 1);
    add_if_any("chmod fchmod", ask, 1, set_id);
    add_if_any("fchmodat", ask, 2, set_id);
    add_if_any("creat mknod", REFUSE, 1, set_id);
    add_if_any("mknodat", REFUSE, 2, set_id);
    for (uint32_t bit = S_ISGID; bit <= S_ISUID; bit <<= 1) {
        refuse_creation("open", 1, bit);
        refuse_creation("openat", 2, bit);
    }
    add_if_equal("ioctl", REFUSE, 1, TIOCSTI); /* these two type into the caller's terminal */
    add_if_equal("ioctl", REFUSE, 1, TIOCLINUX);
    add_if_equal("socket", REFUSE, 0, AF_VSOCK);
}

static void print_filter(const char *name, bool supervised)
{
    FILE *program = tmpfile();
    struct sock_filter step;

    filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, ABSENT);
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2); /* a tree loads twice as fast */
    if (seccomp_arch_native() == SCMP_ARCH_X86_64)
        seccomp_arch_add(filter, SCMP_ARCH_X86);
    add_rules(supervised);
    if (!program || seccomp_export_bpf(filter, fileno(program)) < 0 ||
        fseek(program, 0, SEEK_SET) < 0)
        exit(EXIT_FAILURE);
    printf("static const struct sock_filter %s[] = {\n    REFUSE_NEWER_CALLS,\n", name);
    while (fread(&step, sizeof step, 1, program) == 1)
        printf("    {%u, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
    puts("};");
    fclose(program);
    seccomp_release(filter);
}

int main()
{
    seccomp_api_set(6); /* whatever the kernel that builds this supports */
    print_filter("supervised_filter", true);
    print_filter("unsupervised_filter", false);
    return 0;
}
