/* The process that stays outside while a container runs. */
#pragma once

#include "sandbox/attendant.h"
#include "sandbox/cgroup.h"
#include "store/container.h"

struct supervision {
    struct attendance attendance;                  /* its context is for these two as well */
    void (*tell)(void *context, const char *line); /* to the user */
    /* Called while the container is being built and the supervisor has time to spare; and once
     * more if the supervisor has had to kill all its children. */
    void (*meanwhile)(void *context);

    const struct container *container;
    const struct cgroup *cgroup;
    const char *lifeline_loss; /* unless null, what to tell when the container is killed... */
    int lifeline;              /* ...because this descriptor can be read */
};

/* Raises the hard limits that the container needs. It comes first, before any namespace. */
void sandbox_make_room(struct sandbox *sandbox, const struct supervision *hooks);

/* Runs a container to its end, and returns its exit status. If gpubox itself fails, that is -1; if
 * the command cannot be run, it is 126 or 127, and `err` has a code too. No other thread may run,
 * and signals stay blocked afterwards. */
int sandbox_run(struct sandbox *sandbox, const struct supervision *hooks, struct error *err);
