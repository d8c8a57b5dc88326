#include "sandbox/reaper.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "host/owner.h"

/* A child's pid stays its own until we have waited for it, so no stranger is hit. */
static void kill_children()
{
    AUTO(strlist) names = {};
    struct error ignored;
    uint64_t pid;

    directory_list(AT_FDCWD, "/proc", &names, &ignored);
    for (size_t i = 0; i < names.count; i++)
        if (parse_number(names.items[i], INT32_MAX, &pid) && parent_of((pid_t)pid) == getpid())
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
