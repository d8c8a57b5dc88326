/* What NCCL's log tells of the ways that it took. */
#pragma once

#include "base/strlist.h"

struct transport {
    struct strlist ways; /* "P2P", "SHM", "NET/IB", "NET/Socket" and so on, each once */
    bool has_network;
    bool has_gpudirect; /* RDMA straight from a GPU's memory */
    char *warning;      /* NCCL's first, or null */
};

/* Returns whether the line is NCCL's. */
bool transport_read(struct transport *transport, const char *line);
void transport_clear(struct transport *transport);
