/* /dev/char/MAJOR:MINOR. udev makes none for NVIDIA's nodes, and without one, runc does not tell
 * systemd of a device, which then takes it from the container at its next reload. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "host/host.h"

/* Makes one link in `folder` unless it is there. Returns whether it is there now. */
bool char_link_make(const char *folder, const char *node, dev_t device);

struct char_link {
    char *node;
    dev_t device;
};

struct char_links {
    struct char_link *items;
    size_t count;
};

/* Lists the driver's nodes that exist; with `all`, also those that may come to. */
void char_links_list(const struct host *host, bool all, struct char_links *links);
void char_links_clear(struct char_links *links);

/* Loads nvidia-uvm, and makes the nodes that CUDA needs, with the owner and the mode that the
 * driver was given. It does nothing unless the driver is loaded. In a sysroot, a node is a plain
 * file. */
int driver_nodes_make(const struct host *host, struct error *err);
