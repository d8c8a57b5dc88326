#include "sandbox/reaper.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static pid_t parent_of(const char *pid)
{
    autofree char *path = xasprintf("/proc/%s/stat", pid);
    AUTO(buffer) text = {};
    struct error ignored;

    if (file_read(AT_FDCWD, path, 4096, &text, &ignored) < 0)
        return 0;

    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(text.data, ')');
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, nullptr, 10) : 0;
}

/* A child's pid stays its own until we have waited for it, so no stranger is hit. */
static void kill_children()
{
    AUTO(strlist) names = {};
    struct error ignored;
    uint64_t pid;

    directory_list(AT_FDCWD, "/proc", &names, &ignored);
    for (size_t i = 0; i < names.count; i++)
        if (parse_number(names.items[i], INT32_MAX, &pid) && parent_of(names.items[i]) == getpid())
            kill((pid_t)pid, SIGKILL);
}

void kill_descendants()
{
    for (pid_t ended; (ended = waitpid(-1, nullptr, WNOHANG | __WALL)) >= 0;) {
        if (ended > 0)
            continue;
        if (getpid() == 1)
            kill(-1, SIGKILL);
        else
            kill_children(); /* whose own children then become ours */
        waitpid(-1, nullptr, __WALL);
    }
}
