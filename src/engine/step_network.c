#include "engine/step_network.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/process.h"
#include "sandbox/network.h"

/* It stays on the host's network, and pasta ends with it. */
[[noreturn]] static void keep_connected(pid_t shim, int channel, int lifeline,
                                        const char *complaint)
{
    autofree char *path = xasprintf("/proc/%d/ns/net", shim);
    struct error err, ignored;
    char sign;

    if (read(channel, &sign, 1) != 1)
        _exit(EXIT_FAILURE);
    if (network_connect_namespace(open(path, O_RDONLY | O_CLOEXEC), &err) < 0)
        file_write(AT_FDCWD, complaint, err.text, strlen(err.text), 0600, &ignored);
    close(channel);
    poll(&(struct pollfd){lifeline, POLLIN}, 1, -1);
    _exit(EXIT_SUCCESS);
}

int step_network_isolate(struct error *err)
{
    if (unshare(CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot give the step a network of its own; try --network host");
    return network_set_up_inside(err);
}

int step_network_enter(int lifeline, const char *complaint, struct error *err)
{
    pid_t self = getpid();
    int ends[2];
    char sign;

    if (lifeline < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot give the step a network");

    autoclose int channel = ends[0];
    if (process_fork_background((int[]){ends[1], lifeline}, 2))
        keep_connected(self, ends[1], lifeline, complaint);
    close(ends[1]);
    if (step_network_isolate(err) < 0)
        return -1;
    if (send(channel, "", 1, MSG_NOSIGNAL) != 1 || TEMP_FAILURE_RETRY(read(channel, &sign, 1)) < 0)
        return fail_errno(err, "cannot connect the step's network");
    return 0;
}
