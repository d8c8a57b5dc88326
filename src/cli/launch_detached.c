/* How a container comes to outlive the command, the terminal and the login that started it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/launch.h"
#include "cli/output.h"
#include "host/systemd.h"
#include "sandbox/service.h"

static void announce(const struct launch *launch)
{
    puts(launch->announcement ? launch->announcement : launch->container.id.hex);
    fflush(stdout);
}

/* All of our own close on exec. */
static void close_inherited_fds()
{
    AUTO(strlist) names = {};
    struct error ignored;

    directory_list(AT_FDCWD, "/proc/self/fd", &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        int fd = (int)strtol(names.items[i], nullptr, 10);

        if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
}

void launch_let_go(void *context)
{
    struct launch *launch = context;

    if (launch->mode == LAUNCH_ATTACHED || launch->is_alone)
        return;
    prctl(PR_SET_PDEATHSIG, 0);
    setsid();
    if (launch->mode == LAUNCH_SERVICE)
        service_report_ready();
    else
        announce(launch);
    release_stdio();
    close_inherited_fds();
    launch->is_alone = true;
    if (launch->caller > 0 && fd_write_all(launch->caller, "", 1) == 0)
        close(launch->caller);
    /* The caller's disk is then not kept busy. One that still waits has relative paths to use. */
    if (!container_has_mark(&launch->container, MARK_WAITING) && chdir("/") < 0)
        return;
}

/* Until it lets go, the new process is part of the command: Ctrl-C ends its pull. */
int launch_detach(struct launch *launch, launch_step *rest, struct error *err)
{
    int ends[2];

    fflush(stdout);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot start the container");

    autoclose int news = ends[0];
    pid_t supervisor = fork();
    if (supervisor == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        launch->caller = ends[1];

        int status = rest(launch, err);
        if (status < 0 && err->code == EALREADY) /* somebody else has started it */
            announce(launch);
        else if (status < 0)
            print_error(err);
        launch_clear(launch);
        _exit(status >= 0 ? status : err->code == EALREADY ? EXIT_SUCCESS : EXIT_NOT_STARTED);
    }
    close_fd(&ends[1]);
    if (supervisor < 0)
        return fail_errno(err, "cannot start the container");
    return TEMP_FAILURE_RETRY(read(news, &(char){}, 1)) == 1 ? 0 : process_wait(supervisor);
}

static void outlast_logout()
{
    struct error problem;
    int result = systemd_linger(&problem);

    if (result > 0)
        print_notice("your systemd manager now stays when you log out, and the container with it; "
                     "'loginctl disable-linger' undoes that");
    else if (result < 0)
        print_notice("the container will end with your last login, unless you are allowed "
                     "'loginctl enable-linger' (%s)",
                     problem.text);
}

/* A scheduler's job stays in the cgroup that it was given. */
int launch_leave_login(struct launch *launch, struct error *err)
{
    bool has_limits = launch->sandbox.memory || launch->sandbox.cpu_quota;
    bool is_detached = launch->mode == LAUNCH_DETACHED, owns_unit = launch->mode == LAUNCH_SERVICE;
    struct error problem = {.text = SYSTEMD_IS_MISSING};

    if (launch->job.scheduler) {
        error_set(&problem, EPERM, "%s sets the limits of a job", launch->job.scheduler);
    } else if (!owns_unit &&
               (has_limits ? systemd_is_there() : is_detached && systemd_will_end_us())) {
        owns_unit = systemd_enter_scope("gpubox", &problem) == 0;
        if (is_detached && owns_unit)
            outlast_logout();
        else if (is_detached && !has_limits)
            print_notice("the container will end with your login: %s", problem.text);
    }
    if (cgroup_make(&launch->sandbox, owns_unit, &launch->cgroup, err) == 0)
        return 0;
    if (!owns_unit)
        error_append(err, ", and %s", problem.text);
    return fail_within(err, "--memory and --cpus need a delegated cgroup");
}

int launch_as_service(struct launch *launch, struct error *err)
{
    struct container *container = &launch->container;
    AUTO(buffer) messages = {};

    int result = service_start(&launch->store, container, &messages, err);
    fd_write_all(STDERR_FILENO, messages.data, messages.size);
    if (result == 0) {
        outlast_logout();
        announce(launch);
        return 0;
    }
    container_refresh(container);
    return messages.size == 0           ? -1
           : container->exit_status > 0 ? container->exit_status
                                        : EXIT_NOT_STARTED;
}
