#include "sandbox/supervisor.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/identity.h"
#include "sandbox/init.h"
#include "sandbox/network.h"
#include "sandbox/reaper.h"
#include "sandbox/visit.h"

struct supervisor {
    struct sandbox *sandbox;
    const struct supervision *hooks;
    pid_t init, pasta;
    int socket;
    struct attendant attendant;
};

static void supervisor_clear(struct supervisor *supervisor)
{
    attendant_clear(&supervisor->attendant);
    close_fd(&supervisor->socket);
    if (supervisor->pasta <= 0)
        return;
    kill(supervisor->pasta, SIGKILL);
    /* Its end takes a while, and matters only if the next container wants the same ports. */
    if (supervisor->sandbox->port_count > 0)
        process_wait(supervisor->pasta);
}

/* Only outside the user namespace can root raise a hard limit. Anyone else gets what there is,
 * since the usual `--ulimit memlock=-1` must not stop a pasted command. */
void sandbox_make_room(struct sandbox *sandbox, const struct supervision *hooks)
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
        hooks->tell(hooks->attendance.context, line);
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
    AUTO(enclosed) stdio = {{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}};
    int ends[2];

    if ((sandbox->is_detached && attendant_make_pipes(&supervisor->attendant, &stdio) < 0) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start the container");
    if (sandbox->shares_pids)
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    supervisor->init =
        (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, nullptr, nullptr, nullptr, nullptr);
    if (supervisor->init == 0) {
        close(ends[0]);
        init_main(sandbox, ends[1], stdio.fds, caller_is_root);
    }
    supervisor->socket = ends[0];
    close_fd(&ends[1]);
    if (supervisor->init < 0)
        return errno == EAGAIN || errno == ENOMEM ? fail_errno(err, "cannot start the container")
                                                  : explain_blocked_namespaces(errno, err);
    if (cgroup_add(supervisor->hooks->cgroup, supervisor->init, err) < 0)
        return -1;
    if (sandbox->shares_identity)
        return 0;
    return map_identity(supervisor->init, sandbox->uid, sandbox->gid, caller_is_root, err);
}

static void let_init_go_on(const struct supervisor *supervisor)
{
    message_send(supervisor->socket, &(struct message){MESSAGE_GO_ON}, nullptr);
}

static int connect_network(struct supervisor *supervisor, struct error *err)
{
    if ((supervisor->pasta = network_connect(supervisor->sandbox, supervisor->init, err)) < 0) {
        if (supervisor->sandbox->port_count > 0)
            return fail_within(err, "cannot publish ports");

        autofree char *line =
            xasprintf("the container has loopback only: %s, or use --network host", err->text);
        supervisor->hooks->tell(supervisor->hooks->attendance.context, line);
    }
    return 0;
}

static int supervise(struct supervisor *supervisor, struct error *err)
{
    const struct supervision *hooks = supervisor->hooks;
    struct message end;

    /* Init's own end takes milliseconds, in unmounting, and nothing depends on it. */
    if (attend(&supervisor->attendant, supervisor->socket, &end)) {
        if (supervisor->attendant.lost_lifeline)
            hooks->tell(hooks->attendance.context, hooks->lifeline_loss);
        return *err = end.error, end.value;
    }

    int status = process_wait(supervisor->init);
    if (supervisor->sandbox->shares_pids) {
        kill_descendants();
        supervisor->pasta = 0;
        hooks->meanwhile(hooks->attendance.context);
    }
    err->code = 0;
    return status > 128 ? status : fail(err, EIO, "the container's init failed");
}

int sandbox_run(struct sandbox *sandbox, const struct supervision *hooks, struct error *err)
{
    AUTO(supervisor) supervisor = {sandbox, hooks, .socket = -1};

    supervisor.attendant = attendant_make(sandbox->interactive);
    supervisor.attendant.hooks = hooks->attendance;
    if (hooks->lifeline_loss)
        supervisor.attendant.lifeline = hooks->lifeline;
    if (network_check_ports(sandbox, err) < 0 || start_init(&supervisor, err) < 0)
        return -1;
    let_init_go_on(&supervisor);
    if (sandbox->network == NETWORK_PRIVATE && connect_network(&supervisor, err) < 0)
        return -1;
    hooks->meanwhile(hooks->attendance.context);
    let_init_go_on(&supervisor); /* the command runs only once its end is provided for */
    entrance_open(hooks->container, supervisor.socket);
    return supervise(&supervisor, err);
}
