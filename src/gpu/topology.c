#include "gpu/topology.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/tree.h"

#define PCI_DEVICES "/sys/bus/pci/devices/"

char *gpu_attribute(const struct machine *machine, size_t gpu, const char *name)
{
    autofree char *path = xasprintf(PCI_DEVICES "%s/%s", machine->gpus.items[gpu].address, name);

    return host_text(&machine->host, path);
}

/* From the host bridge, "pci0000:00", down to the GPU. */
static void read_ancestry(const struct machine *machine, size_t gpu, struct strlist *devices)
{
    autofree char *link = xasprintf(PCI_DEVICES "%s", machine->gpus.items[gpu].address);
    autofree char *path = tree_resolve(&(struct tree){(int[]){machine->host.root}, 1}, link, 0);
    const char *start =
        path && after_prefix(path, "/sys/devices/") ? strstr(path, "/pci") : nullptr;

    strlist_split(devices, start ? start : "", "/");
}

static enum route route_over_pci(const struct machine *machine, size_t first, size_t second)
{
    AUTO(strlist) a = {};
    AUTO(strlist) b = {};
    size_t common = 0;

    read_ancestry(machine, first, &a);
    read_ancestry(machine, second, &b);
    if (a.count == 0 || b.count == 0)
        return ROUTE_UNKNOWN;
    while (common < a.count && common < b.count && equal(a.items[common], b.items[common]))
        common++;
    if (common > 1) /* below a switch's own port come one more, and the GPU */
        return a.count <= common + 2 && b.count <= common + 2 ? ROUTE_PIX : ROUTE_PXB;
    if (common == 1)
        return ROUTE_PHB;

    autofree char *here = gpu_attribute(machine, first, "numa_node");
    autofree char *there = gpu_attribute(machine, second, "numa_node");
    return equal(here, there) ? ROUTE_NODE : ROUTE_SYS;
}

static unsigned count_links(json_object *status, size_t gpu, const char *end)
{
    AUTO(strlist) ends = {};
    unsigned count = 0;

    if (gpu < json_length(status))
        json_get_strings(json_object_array_get_idx(status, gpu), "nvlinks", &ends);
    for (size_t i = 0; i < ends.count; i++)
        count += equal(ends.items[i], end);
    return count;
}

struct connection connection_between(const struct machine *machine, json_object *status,
                                     size_t first, size_t second)
{
    unsigned here = count_links(status, first, "switch");
    unsigned there = count_links(status, second, "switch");
    unsigned links = count_links(status, first, machine->gpus.items[second].address) +
                     (here < there ? here : there);

    return (struct connection){links ? ROUTE_NVLINK : route_over_pci(machine, first, second),
                               links};
}

struct label connection_name(struct connection connection)
{
    static const char *const names[] = {"NV", "PIX", "PXB", "PHB", "NODE", "SYS", "unknown"};
    struct label label;

    snprintf(label.text, sizeof label.text, "%s%.0u", names[connection.route], connection.nvlinks);
    return label;
}
