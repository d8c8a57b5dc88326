#include "sandbox/switch_user.h"

#include <elf.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "sandbox/identity.h"
#include "sandbox/privileges.h"

constexpr int OUR_CALLS = 4;
constexpr int SPARE_STACK = 256; /* past the red zone */

struct user_switch {
    pid_t pid; /* of a thread */
    uid_t uid;
    gid_t gid;
    enum {
        AWAITS_EXEC,
        AWAITS_EXEC_END,
        AWAITS_FIRST_CALL, /* of the new program; our own calls are slipped in before it */
        IN_OUR_CALL
    } stage;
    size_t calls_made;
    struct user_regs_struct first_call;
};

/* False also for a 32-bit program, whose registers are fewer. */
static bool move_registers(enum __ptrace_request request, pid_t pid,
                           struct user_regs_struct *registers)
{
    struct iovec data = {registers, sizeof *registers};

    return ptrace(request, pid, NT_PRSTATUS, &data) == 0 && data.iov_len == sizeof *registers;
}

#if defined(__x86_64__)
#define STACK_POINTER rsp

static void make_call(pid_t pid, struct user_regs_struct registers, const uint64_t call[4])
{
    registers.orig_rax = call[0];
    registers.rdi = call[1];
    registers.rsi = call[2];
    registers.rdx = call[3];
    registers.r10 = registers.r8 = 0;
    move_registers(PTRACE_SETREGSET, pid, &registers);
}

static void repeat_call(pid_t pid, struct user_regs_struct registers)
{
    registers.rax = registers.orig_rax;
    registers.rip -= 2;
    move_registers(PTRACE_SETREGSET, pid, &registers);
}
#elif defined(__aarch64__)
#define STACK_POINTER sp

static void make_call(pid_t pid, struct user_regs_struct registers, const uint64_t call[4])
{
    int number = (int)call[0];

    for (size_t i = 0; i < 5; i++)
        registers.regs[i] = i < 3 ? call[i + 1] : 0;
    move_registers(PTRACE_SETREGSET, pid, &registers);
    ptrace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, &(struct iovec){&number, sizeof number});
}

static void repeat_call(pid_t pid, struct user_regs_struct registers)
{
    registers.pc -= 4;
    move_registers(PTRACE_SETREGSET, pid, &registers);
}
#endif

static struct user_switch *find(struct switches *switches, pid_t pid)
{
    for (size_t i = 0; i < switches->count; i++)
        if (switches->items[i].pid == pid)
            return &switches->items[i];
    return nullptr;
}

static void forget(struct switches *switches, struct user_switch *entry)
{
    if (entry)
        *entry = switches->items[--switches->count];
}

/* Only the parent of a user namespace can map it, so a process can switch once. */
static bool is_in_our_namespace(pid_t pid)
{
    autofree char *path = xasprintf("/proc/%d/ns/user", pid);
    struct stat ours, theirs;

    return stat("/proc/self/ns/user", &ours) == 0 && stat(path, &theirs) == 0 &&
           ours.st_ino == theirs.st_ino;
}

void switches_answer(struct switches *switches, const struct seccomp_notif *call,
                     struct seccomp_notif_resp *answer)
{
    pid_t pid = (pid_t)call->pid;
    struct user_switch *entry = find(switches, pid);
    int number = call->data.nr;
    bool is_user = number == SYS_setuid || number == SYS_setreuid || number == SYS_setresuid;
    uint32_t real_id = (uint32_t)call->data.args[0];

    if (number == SYS_unshare) {
        bool ours = entry && entry->stage == IN_OUR_CALL && entry->calls_made == 0;
        answer->flags = ours ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0;
        answer->error = ours ? 0 : -EPERM;
        return;
    }
    if (real_id > INT32_MAX) /* -1 leaves the real id alone, and such a switch is undone later */
        return;
    if (is_user && real_id == 0 && (getuid() != 0 || !is_in_our_namespace(pid))) {
        answer->error = -EPERM;
        return;
    }
    if (!entry && real_id != (is_user ? getuid() : getgid()) && is_in_our_namespace(pid) &&
        ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) == 0) {
        entry = array_append(switches->items, switches->count);
        *entry = (struct user_switch){pid, getuid(), getgid()};
    }
    if (entry)
        *(is_user ? &entry->uid : &entry->gid) = real_id;
}

/* A new user namespace comes with every capability. The process keeps those that -u would give. */
static bool slip_in_call(const struct switches *switches, const struct user_switch *entry)
{
    const uint32_t kept = switches->caller_is_root ? FILE_ACCESS : 0;
    struct {
        struct __user_cap_header_struct header;
        struct __user_cap_data_struct sets[2];
    } wanted = {{_LINUX_CAPABILITY_VERSION_3}, {{kept, kept, kept}}};
    const uint64_t spare = entry->first_call.STACK_POINTER - SPARE_STACK;
    const uint64_t calls[OUR_CALLS][4] = {
        {SYS_unshare, CLONE_NEWUSER},
        {SYS_capset, spare, spare + sizeof wanted.header},
        {SYS_prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE},
        {SYS_prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_FOWNER},
    };

    if (process_vm_writev(entry->pid, &(struct iovec){&wanted, sizeof wanted}, 1,
                          &(struct iovec){(void *)spare, sizeof wanted}, 1, 0) < 0 &&
        entry->calls_made == 0)
        return false;
    make_call(entry->pid, entry->first_call, calls[entry->calls_made]);
    return true;
}

/* At a system call's start or end. Returns false when the process can be let go. */
static bool advance(const struct switches *switches, struct user_switch *entry)
{
    struct error ignored; /* it then runs as "nobody", still with the caller's rights */

    if (entry->stage == IN_OUR_CALL) {
        if (entry->calls_made == 0 && !is_in_our_namespace(entry->pid))
            map_identity(entry->pid, entry->uid, entry->gid, switches->caller_is_root, &ignored);
        repeat_call(entry->pid, entry->first_call);
        entry->stage = AWAITS_FIRST_CALL;
        return ++entry->calls_made < OUR_CALLS;
    }
    /* Root of a new namespace would get every capability back at its next exec. */
    if (entry->stage == AWAITS_FIRST_CALL &&
        (entry->uid == 0 || !move_registers(PTRACE_GETREGSET, entry->pid, &entry->first_call) ||
         !slip_in_call(switches, entry)))
        return false;
    entry->stage++;
    return true;
}

/* The thread that execs takes the pid of its process. */
static struct user_switch *note_exec(struct switches *switches, pid_t pid)
{
    unsigned long former = 0;

    ptrace(PTRACE_GETEVENTMSG, pid, 0, &former);
    if ((pid_t)former != pid)
        forget(switches, find(switches, pid));

    struct user_switch *entry = find(switches, (pid_t)former);
    if (entry)
        *entry = (struct user_switch){pid, entry->uid, entry->gid, AWAITS_EXEC_END};
    return entry;
}

void switches_observe(struct switches *switches, pid_t pid, int status)
{
    int event = status >> 16, stop = WSTOPSIG(status);
    bool at_call = stop == (SIGTRAP | 0x80);

    if (!WIFSTOPPED(status)) {
        forget(switches, find(switches, pid));
        return;
    }

    struct user_switch *entry =
        event == PTRACE_EVENT_EXEC ? note_exec(switches, pid) : find(switches, pid);
    long passed_on = event || at_call ? 0 : stop;
    if (!entry || (at_call && !advance(switches, entry))) {
        forget(switches, entry);
        ptrace(PTRACE_DETACH, pid, 0, passed_on);
    } else if (event == PTRACE_EVENT_STOP && stop != SIGTRAP) {
        ptrace(PTRACE_LISTEN, pid, 0, 0); /* job control stopped it */
    } else {
        ptrace(entry->stage == AWAITS_EXEC ? PTRACE_CONT : PTRACE_SYSCALL, pid, 0, passed_on);
    }
}
