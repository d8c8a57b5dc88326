/* How two GPUs of a machine are connected. */
#pragma once

#include "base/text.h"
#include "gpu/machine.h"

/* The nearest first, with the names that nvidia-smi has for them. */
enum route {
    ROUTE_NVLINK,
    ROUTE_PIX,  /* one PCIe switch */
    ROUTE_PXB,  /* several */
    ROUTE_PHB,  /* a host bridge */
    ROUTE_NODE, /* two host bridges of one NUMA node */
    ROUTE_SYS,  /* the link between NUMA nodes */
    ROUTE_UNKNOWN
};

struct connection {
    enum route route;
    unsigned nvlinks;
};

/* `status` is NVML's list of the machine's GPUs with their links, or null. */
struct connection connection_between(const struct machine *machine, json_object *status,
                                     size_t first, size_t second);
struct label connection_name(struct connection connection);
/* What sysfs says of a GPU, such as "numa_node"; or null. */
char *gpu_attribute(const struct machine *machine, size_t gpu, const char *name);
