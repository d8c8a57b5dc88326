/* The process that stays outside while a container runs. */
#pragma once

#include "sandbox/spec.h"

struct supervision {
    void (*tell)(const char *line); /* to the user */
    /* Called while the container is being built and the supervisor has time to spare; and once
     * more if the supervisor has had to kill all its children. */
    void (*meanwhile)(void *context);
    /* Called if the command outlasts a SIGTERM, which a SIGKILL for us all may follow. */
    void (*lingers)(void *context);
    void *context;
};

/* Raises the hard limits that the container needs. It comes first, before any namespace. */
void sandbox_make_room(struct sandbox *sandbox, void (*tell)(const char *line));

/* Runs a container to its end, and returns its exit status. If gpubox itself fails, that is -1; if
 * the command cannot be run, it is 126 or 127, and `err` has a code too. No other thread may run,
 * and signals stay blocked afterwards. */
int sandbox_run(struct sandbox *sandbox, const struct supervision *supervision, struct error *err);
