#include "sandbox/command.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "sandbox/message.h"
#include "sandbox/privileges.h"
#include "sandbox/terminal.h"

constexpr int STACK_SIZE = 256 << 10;

/* The child shares our memory and our descriptors until its exec, and reports through this. */
struct launch {
    const struct sandbox *sandbox;
    const char *path;
    int user_namespace;
    bool caller_is_root;
    int listener;
    int setup_error, exec_error;
};

int command_set_up_stdio(const struct sandbox *sandbox, int peer, struct error *err)
{
    AUTO(enclosed) master = {{-1}, 1};
    autoclose int fd = sandbox->has_terminal ? terminal_create(&master.fds[0])
                                             : open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return fail_errno(err, "cannot open the container's standard input");
    if (sandbox->has_terminal) {
        message_send(peer, &(struct message){MESSAGE_TERMINAL}, &master);
        dup2(fd, STDOUT_FILENO);
        dup2(fd, STDERR_FILENO);
    }
    if (sandbox->has_terminal || !sandbox->interactive)
        dup2(fd, STDIN_FILENO);
    return 0;
}

static bool is_program(const char *path)
{
    struct stat st;

    return stat(path, &st) == 0 && S_ISREG(st.st_mode) && st.st_mode & 0111;
}

static char *find_program(const struct sandbox *sandbox)
{
    const char *name = sandbox->command.items[0], *search = env_get(&sandbox->env, "PATH");
    autofree char *folders = xstrdup(search ? search : "");

    if (strchr(name, '/'))
        return xstrdup(name);
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        autofree char *candidate = path_join(*folder ? folder : ".", name);
        if (is_program(candidate))
            return take_pointer(candidate);
    }
    return nullptr;
}

/* The supervisor has raised the hard limits that need it. */
static int set_limits(const struct sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->limit_count; i++)
        if (setrlimit((unsigned)sandbox->limits[i].resource, &sandbox->limits[i].value) < 0)
            return -1;
    return 0;
}

__attribute__((no_sanitize("address"))) static int launch_command(void *argument)
{
    struct launch *launch = argument;
    const struct sandbox *sandbox = launch->sandbox;
    sigset_t none;

    sigemptyset(&none);
    if (setsid() < 0 || (sandbox->has_terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0) ||
        (launch->user_namespace >= 0 && setns(launch->user_namespace, CLONE_NEWUSER) < 0) ||
        drop_command_privileges(sandbox->uid == 0, launch->caller_is_root, &launch->listener) < 0 ||
        set_limits(sandbox) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        sigprocmask(SIG_SETMASK, &none, nullptr) < 0) {
        launch->setup_error = errno;
        return EXIT_FAILURE;
    }
    execve(launch->path, sandbox->command.items, sandbox->env.items);
    launch->exec_error = errno;
    return EXIT_FAILURE;
}

/* The kernel says "no such file" also when it is the file's interpreter that is missing. */
static void explain_missing_interpreter(const char *path, struct error *err)
{
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    char head[128] = "";

    if (fd < 0 || read(fd, head, sizeof head - 1) < 0 || !after_prefix(head, "#!"))
        error_append(err, ", since the image lacks the loader that the program was built for");
    else if (head[strcspn(head, "\r\n")] == '\r')
        error_append(err, ", since its lines end in CRLF; save it with LF");
    else
        error_append(err, ", since the image lacks its interpreter (%.*s)",
                     (int)strcspn(head, "\n"), head);
}

static int explain(const struct launch *launch, struct started_command *started, struct error *err)
{
    errno = launch->exec_error;
    started->status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE;
    error_set_errno(err, "cannot run %s", launch->path);
    if (err->code == ENOENT && access(launch->path, F_OK) == 0)
        explain_missing_interpreter(launch->path, err);
    if (err->code == ENOEXEC)
        error_append(err,
                     "; it is for another architecture, or a script whose first bytes are not #!");
    return -1;
}

int command_start(const struct sandbox *sandbox, int user_namespace, bool caller_is_root,
                  struct started_command *started, struct error *err)
{
    autofree char *path = find_program(sandbox), *stack = xmalloc(STACK_SIZE);
    struct launch launch = {sandbox, path, user_namespace, caller_is_root, -1};

    started->status = path ? -1 : STATUS_NOT_FOUND;
    if (!path)
        return fail(err, ENOENT, "cannot run %s: it is not on the container's PATH",
                    sandbox->command.items[0]);
    for (int number = 1; number < NSIG; number++)
        if (number != SIGHUP) /* nohup means what it says */
            signal(number, SIG_DFL);
    started->pid = clone(launch_command, stack + STACK_SIZE,
                         CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, &launch);
    if (launch.exec_error)
        close_fd(&launch.listener);
    started->listener = launch.listener;
    if (launch.setup_error)
        errno = launch.setup_error;
    if (started->pid < 0 || launch.setup_error)
        return fail_errno(err, "cannot start the command");
    return launch.exec_error ? explain(&launch, started, err) : 0;
}
