#include "sandbox/stop.h"

#include <signal.h>

#include "base/cleanup.h"
#include "sandbox/service.h"
#include "sandbox/visit.h"

/* How long a supervisor gets to record the end; it may have been suspended. */
constexpr int SUPERVISOR_SECONDS = 5;

int container_signal(const struct container *container, int number, struct error *err)
{
    bool ends_it = number == SIGKILL || number == container_stop_signal(container);
    AUTO(visit) visit = {};

    if (ends_it)
        service_halt(container);
    if (visit_begin(container, &visit, err) == 0) {
        visit_signal(&visit, number);
        return 0;
    }
    if (err->code == ESRCH)
        return ends_it && container->is_restarting ? service_stop(container, err) : -1;
    if (err->code == EAGAIN ? !ends_it : number != SIGKILL)
        return -1;
    return container_kill(container, err);
}

int container_stop_within(const struct container *container, double seconds, struct error *err)
{
    if (!container_await_end(container, seconds)) {
        if (container_signal(container, SIGKILL, err) < 0 && err->code != ESRCH)
            return -1;
        if (!container_await_end(container, SUPERVISOR_SECONDS) &&
            container_kill(container, err) < 0)
            return -1;
    }
    return service_stop(container, err);
}
