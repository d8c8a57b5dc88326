#include "sandbox/init.h"

#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "base/cleanup.h"
#include "base/process.h"
#include "base/text.h"
#include "base/title.h"
#include "sandbox/command.h"
#include "sandbox/identity.h"
#include "sandbox/message.h"
#include "sandbox/network.h"
#include "sandbox/privileges.h"
#include "sandbox/root.h"
#include "sandbox/serve.h"

static void await(int supervisor)
{
    struct message message;

    if (!message_receive(supervisor, &message, nullptr))
        _exit(EXIT_FAILURE);
}

static int set_up(const struct sandbox *sandbox, int supervisor, struct error *err)
{
    if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) < 0)
        return errno == EINVAL ? fail(err, EINVAL, "containers cannot start inside a chroot")
                               : explain_blocked_namespaces(errno, err);
    if (sandbox->hostname && sethostname(sandbox->hostname, strlen(sandbox->hostname)) < 0)
        return fail_errno(err, "cannot set the host name %s", sandbox->hostname);
    await(supervisor);
    if (sandbox->network != NETWORK_HOST && network_set_up_inside(err) < 0)
        return -1;
    umask(0);
    if (enter_root(sandbox, err) < 0 || command_set_up_stdio(sandbox, supervisor, err) < 0)
        return -1;
    umask(022); /* as in Docker */
    await(supervisor);
    return drop_init_privileges(err);
}

[[noreturn]] void init_main(const struct sandbox *sandbox, int supervisor, const int stdio[3],
                            bool caller_is_root)
{
    struct message failure = {MESSAGE_ENDED, -1};

    /* Without a PID namespace to die with, it must outlive the supervisor, and do the killing. */
    prctl(sandbox->shares_pids ? PR_SET_CHILD_SUBREAPER : PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    for (int fd = 0; fd < 3; fd++)
        dup2(stdio[fd], fd);

    bool ready = set_up(sandbox, supervisor, &failure.error) == 0;
    close_other_fds((int[]){supervisor, sandbox->kept_fd}, 2);
    if (ready) {
        set_process_title("gpubox-init"); /* the container can read it */
        prctl(PR_SET_NAME, "gpubox-init");
        serve_container(sandbox, supervisor, caller_is_root);
    } else {
        close_range(STDIN_FILENO, STDERR_FILENO, 0);
        message_send(supervisor, &failure, nullptr);
    }
    _exit(EXIT_SUCCESS);
}
