#include "sandbox/supervisor.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/identity.h"
#include "sandbox/init.h"
#include "sandbox/message.h"
#include "sandbox/network.h"
#include "sandbox/reaper.h"
#include "sandbox/terminal.h"

constexpr int GRACE_MILLISECONDS = 300;

struct supervisor {
    struct sandbox *sandbox;
    const struct supervision *hooks;
    pid_t init, pasta;
    int socket, signals;
    struct relay relay;
    bool was_warned; /* by a SIGTERM */
};

static void supervisor_clear(struct supervisor *supervisor)
{
    relay_clear(&supervisor->relay);
    close_fd(&supervisor->socket);
    close_fd(&supervisor->signals);
    if (supervisor->pasta <= 0)
        return;
    kill(supervisor->pasta, SIGKILL);
    /* Its end takes a while, and matters only if the next container wants the same ports. */
    if (supervisor->sandbox->port_count > 0)
        process_wait(supervisor->pasta);
}

/* Only outside the user namespace can root raise a hard limit. Anyone else gets what there is,
 * since the usual `--ulimit memlock=-1` must not stop a pasted command. */
void sandbox_make_room(struct sandbox *sandbox, void (*tell)(const char *line))
{
    struct rlimit own;

    if (getrlimit(RLIMIT_MEMLOCK, &own) == 0) /* for pinned buffers and InfiniBand */
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){own.rlim_max, own.rlim_max});
    for (size_t i = 0; i < sandbox->limit_count; i++) {
        struct resource_limit *limit = &sandbox->limits[i];
        struct rlimit *wanted = &limit->value;

        if (getrlimit((unsigned)limit->resource, &own) < 0 || wanted->rlim_max <= own.rlim_max ||
            setrlimit((unsigned)limit->resource,
                      &(struct rlimit){own.rlim_cur, wanted->rlim_max}) == 0)
            continue;
        wanted->rlim_max = own.rlim_max;
        if (wanted->rlim_cur > own.rlim_max)
            wanted->rlim_cur = own.rlim_max;

        autofree char *line = xasprintf(
            "--ulimit %s is held to your hard limit, %llu; /etc/security/limits.conf sets it",
            limit->name, (unsigned long long)own.rlim_max);
        tell(line);
    }
}

static int start_init(struct supervisor *supervisor, struct error *err)
{
    const struct sandbox *sandbox = supervisor->sandbox;
    unsigned long namespaces =
        CLONE_NEWNS | CLONE_NEWUTS | (sandbox->shares_identity ? 0 : CLONE_NEWUSER) |
        (sandbox->shares_pids ? 0 : CLONE_NEWPID) | (sandbox->shares_ipc ? 0 : CLONE_NEWIPC) |
        (sandbox->network == NETWORK_HOST ? 0 : CLONE_NEWNET);
    bool caller_is_root = geteuid() == 0;
    int ends[2];
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start the container");
    if (sandbox->shares_pids)
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    supervisor->init =
        (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, nullptr, nullptr, nullptr, nullptr);
    if (supervisor->init == 0) {
        close(ends[0]);
        init_main(sandbox, ends[1], caller_is_root);
    }
    supervisor->socket = ends[0];
    close_fd(&ends[1]);
    if (supervisor->init < 0)
        return errno == EAGAIN || errno == ENOMEM ? fail_errno(err, "cannot start the container")
                                                  : explain_blocked_namespaces(errno, err);
    if ((supervisor->signals = signalfd(-1, &all, SFD_CLOEXEC)) < 0)
        return fail_errno(err, "cannot start the container");
    if (sandbox->shares_identity)
        return 0;
    return map_identity(supervisor->init, sandbox->uid, sandbox->gid, caller_is_root, err);
}

static void send_to_init(const struct supervisor *supervisor, enum message_kind kind, int value)
{
    message_send(supervisor->socket, &(struct message){kind, value}, -1);
}

static int connect_network(struct supervisor *supervisor, struct error *err)
{
    if ((supervisor->pasta = network_connect(supervisor->sandbox, supervisor->init, err)) < 0) {
        if (supervisor->sandbox->port_count > 0)
            return fail_within(err, "cannot publish ports");

        autofree char *line =
            xasprintf("the container has loopback only: %s, or use --network host", err->text);
        supervisor->hooks->tell(line);
    }
    send_to_init(supervisor, MESSAGE_GO_ON, 0);
    return 0;
}

static void forward_signal(struct supervisor *supervisor)
{
    struct signalfd_siginfo signal;

    if (read(supervisor->signals, &signal, sizeof signal) != sizeof signal)
        return;

    int number = (int)signal.ssi_signo;
    supervisor->was_warned |= number == SIGTERM;
    if (number == SIGWINCH && supervisor->relay.master >= 0) {
        relay_resize(&supervisor->relay);
    } else if (number == SIGTSTP) {
        /* In a session of its own, the command would not heed the gentle signal. */
        send_to_init(supervisor, MESSAGE_SIGNAL_GROUP, SIGSTOP);
        raise(SIGSTOP);
    } else if (number != SIGCHLD && number != SIGPIPE) {
        bool whole_group = signal.ssi_code == SI_KERNEL || number == SIGCONT;
        send_to_init(supervisor, whole_group ? MESSAGE_SIGNAL_GROUP : MESSAGE_SIGNAL, number);
    }
}

static int supervise(struct supervisor *supervisor, struct error *err)
{
    struct pollfd events[2 + RELAY_EVENTS] = {{supervisor->socket, POLLIN},
                                              {supervisor->signals, POLLIN}};

    for (;;) {
        struct message message;
        int fd = -1;

        relay_prepare(&supervisor->relay, events + 2);

        int ready = poll(events, LENGTH(events), supervisor->was_warned ? GRACE_MILLISECONDS : -1);
        if (ready == 0) {
            supervisor->was_warned = false;
            supervisor->hooks->lingers(supervisor->hooks->context);
        }
        if (ready <= 0)
            continue;
        relay_step(&supervisor->relay, events + 2);
        if (events[1].revents)
            forward_signal(supervisor);
        if (!events[0].revents)
            continue;
        if (!message_receive(supervisor->socket, &message, &fd))
            break;
        /* Init's own end takes milliseconds, in unmounting, and nothing depends on it. */
        if (message.kind == MESSAGE_ENDED)
            return *err = message.error, message.value;
        relay_begin(&supervisor->relay, fd, supervisor->sandbox->interactive);
    }

    int status = process_wait(supervisor->init);
    if (supervisor->sandbox->shares_pids) {
        kill_descendants();
        supervisor->pasta = 0;
        supervisor->hooks->meanwhile(supervisor->hooks->context);
    }
    err->code = 0;
    return status > 128 ? status : fail(err, EIO, "the container's init failed");
}

int sandbox_run(struct sandbox *sandbox, const struct supervision *supervision, struct error *err)
{
    AUTO(supervisor)
    supervisor = {sandbox, supervision, .socket = -1, .signals = -1, .relay.master = -1};

    if (network_check_ports(sandbox, err) < 0 || start_init(&supervisor, err) < 0)
        return -1;
    send_to_init(&supervisor, MESSAGE_GO_ON, 0);
    if (sandbox->network == NETWORK_PRIVATE && connect_network(&supervisor, err) < 0)
        return -1;
    supervision->meanwhile(supervision->context);
    return supervise(&supervisor, err);
}
