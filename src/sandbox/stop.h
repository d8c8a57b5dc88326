/* Ending a container from another process. */
#pragma once

#include "store/container.h"

/* Signals its command. ESRCH if it does not run. After KILL or its stop signal it is not restarted,
 * and is killed if it has no command yet. */
int container_signal(const struct container *container, int number, struct error *err);
/* Gives it `seconds` to end, or for ever if that is negative; kills it then; and waits for that. It
 * is not restarted. */
int container_stop_within(const struct container *container, double seconds, struct error *err);
