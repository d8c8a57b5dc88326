/* A private network for a build's step, as `run` gives a container. Buildah is told to leave the
 * step on the host's, which by then is this one. */
#pragma once

#include "base/error.h"

/* Moves this process into a new network that has loopback only. */
int step_network_isolate(struct error *err);
/* The same, and it stays connected until `lifeline` hangs up; a newer Buildah waits for that after
 * each step. Where pasta cannot connect it, the file `complaint` says why. */
int step_network_enter(int lifeline, const char *complaint, struct error *err);
