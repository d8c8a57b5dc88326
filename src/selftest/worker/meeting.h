/* How ranks agree on a few things before and beside NCCL: each has a TCP connection to rank 0. With
 * one rank, nothing is sent. There is no time-out here, since the worker is killed after one. */
#pragma once

#include <stddef.h>

#include "selftest/worker/settings.h"

struct meeting {
    size_t rank, size;
    int *sockets; /* by rank; a rank other than 0 has only the first */
};

int meeting_open(struct meeting *meeting, const struct settings *settings, struct error *err);
void meeting_clear(struct meeting *meeting);
/* `all` has `size` bytes for each rank. Each brings its own, and gets those of the others. */
int meeting_share(struct meeting *meeting, void *all, size_t size, struct error *err);
