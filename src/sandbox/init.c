#include "sandbox/init.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/command.h"
#include "sandbox/identity.h"
#include "sandbox/message.h"
#include "sandbox/modes.h"
#include "sandbox/network.h"
#include "sandbox/privileges.h"
#include "sandbox/reaper.h"
#include "sandbox/root.h"
#include "sandbox/switch_user.h"
#include "sandbox/terminal.h"

#ifdef __aarch64__
#define NATIVE_CALLS AUDIT_ARCH_AARCH64
#else
#define NATIVE_CALLS AUDIT_ARCH_X86_64
#endif

struct init {
    const struct sandbox *sandbox;
    int supervisor;
    struct started_command command;
    struct switches switches;
};

static void await_supervisor(const struct init *init)
{
    struct message message;

    if (!message_receive(init->supervisor, &message, nullptr))
        _exit(EXIT_FAILURE);
}

static int set_up_stdio(const struct init *init, struct error *err)
{
    autoclose int master = -1;
    autoclose int fd = init->sandbox->has_terminal ? terminal_create(&master)
                                                   : open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return fail_errno(err, "cannot open the container's standard input");
    if (master >= 0) {
        message_send(init->supervisor, &(struct message){MESSAGE_TERMINAL}, master);
        dup2(fd, STDOUT_FILENO);
        dup2(fd, STDERR_FILENO);
    }
    if (master >= 0 || !init->sandbox->interactive)
        dup2(fd, STDIN_FILENO);
    return 0;
}

/* The supervisor has raised the hard limits that need it. */
static int set_limits(const struct sandbox *sandbox, struct error *err)
{
    for (size_t i = 0; i < sandbox->limit_count; i++)
        if (setrlimit((unsigned)sandbox->limits[i].resource, &sandbox->limits[i].value) < 0)
            return fail_errno(err, "cannot set the limit %s", sandbox->limits[i].name);
    return 0;
}

static int set_up(const struct init *init, struct error *err)
{
    const struct sandbox *sandbox = init->sandbox;

    if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) < 0)
        return errno == EINVAL ? fail(err, EINVAL, "containers cannot start inside a chroot")
                               : explain_blocked_namespaces(errno, err);
    if (sandbox->hostname && sethostname(sandbox->hostname, strlen(sandbox->hostname)) < 0)
        return fail_errno(err, "cannot set the host name %s", sandbox->hostname);
    await_supervisor(init);
    if (sandbox->network != NETWORK_HOST && network_set_up_inside(err) < 0)
        return -1;
    umask(0);
    if (enter_root(sandbox, err) < 0 || set_up_stdio(init, err) < 0)
        return -1;
    umask(022); /* as in Docker */
    if (sandbox->network == NETWORK_PRIVATE)
        await_supervisor(init);
    return drop_init_privileges(err) < 0 ? -1 : set_limits(sandbox, err);
}

static void answer_filter(struct init *init)
{
    int listener = init->command.listener;
    struct seccomp_notif call = {};

    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;

    struct seccomp_notif_resp answer = {.id = call.id};
    if (call.data.arch != NATIVE_CALLS)
        answer.error = -EPERM;
    else if (is_chmod_call(&call))
        answer.error = -chmod_on_behalf(listener, &call);
    else
        switches_answer(&init->switches, &call, &answer);
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

/* Returns the command's exit status once it has ended, and else -1. */
static int reap(struct init *init, int signals)
{
    struct signalfd_siginfo signal;
    int status;

    /* From inside, a signal to PID 1 is meant for the command. A scheduler signals every process.
     */
    if (read(signals, &signal, sizeof signal) == sizeof signal && signal.ssi_signo != SIGCHLD &&
        !init->sandbox->shares_pids)
        kill(init->command.pid, (int)signal.ssi_signo);
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        switches_observe(&init->switches, pid, status);
        if (pid == init->command.pid && !WIFSTOPPED(status))
            return process_exit_status(status);
    }
    return -1;
}

static int serve(struct init *init, int signals)
{
    struct pollfd events[] = {
        {signals, POLLIN}, {init->supervisor, POLLIN}, {init->command.listener, POLLIN}};
    struct message message;

    for (int status;;) {
        if (poll(events, LENGTH(events), -1) < 0)
            continue;
        if (events[0].revents && (status = reap(init, signals)) >= 0)
            return status;
        if (events[1].revents && !message_receive(init->supervisor, &message, nullptr))
            return 128 + SIGKILL;
        if (events[1].revents)
            kill(message.kind == MESSAGE_SIGNAL ? init->command.pid : -init->command.pid,
                 message.value);
        if (events[2].revents & POLLIN)
            answer_filter(init);
        else if (events[2].revents)
            events[2].fd = -1;
    }
}

/* Anyone can read a command line, and ours names the host's paths. */
static void rename_process()
{
    char *start = program_invocation_name;
    size_t size = environ[0] > start ? (size_t)(environ[0] - start) : 0;

    if (size > sizeof "gpubox-init" && size < 1 << 21)
        strncpy(start, "gpubox-init", size);
    prctl(PR_SET_NAME, "gpubox-init");
}

[[noreturn]] void init_main(const struct sandbox *sandbox, int supervisor, bool caller_is_root)
{
    struct init init = {sandbox, supervisor, .command.status = -1,
                        .switches.caller_is_root = caller_is_root};
    struct message end = {MESSAGE_ENDED};
    struct error err;
    sigset_t all;

    /* Without a PID namespace to die with, it must outlive the supervisor, and do the killing. */
    prctl(sandbox->shares_pids ? PR_SET_CHILD_SUBREAPER : PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    sigfillset(&all);

    int signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    bool ready = set_up(&init, &err) == 0;
    close_other_fds((int[]){supervisor, signals, sandbox->kept_fd}, 3);
    if (ready)
        rename_process();
    if (ready && command_start(sandbox, caller_is_root, &init.command, &err) == 0) {
        close_range(STDIN_FILENO, STDERR_FILENO, 0);
        end.value = serve(&init, signals);
    } else {
        close_range(STDIN_FILENO, STDERR_FILENO, 0);
        end.value = init.command.status;
        end.error = err;
    }
    kill_descendants();
    message_send(supervisor, &end, -1);
    _exit(EXIT_SUCCESS);
}
