/* A host's GPUs and driver, as far as the caller may use them. */
#pragma once

#include <stdint.h>

#include "host/driver.h"
#include "host/gpus.h"
#include "host/nvml.h"

#define WSL_LIBRARIES "/usr/lib/wsl/lib"

struct machine {
    struct host host;
    struct host driver_root; /* where a driver's container keeps its files, if it is open */
    bool is_wsl;          /* then there is one GPU, which stands for all, and no driver's version */
    struct gpu_list gpus; /* those that the caller may use, in nvidia-smi's order */
    size_t host_count;    /* of all its GPUs, by PCI address */
    uint64_t usable;      /* a bit for each of those that is in `gpus` */
    struct driver driver;

    bool asked_nvml;
    struct error nvml_error;
    struct cuda_version cuda;
};

/* Either may be null. */
int machine_open(struct machine *machine, const char *sysroot, const char *driver_root,
                 struct error *err);
/* Where its device nodes and sockets are. */
const struct host *machine_nodes(const struct machine *machine);
/* Fails with the cause and the remedy if no GPU can be used; with ENODEV if there is simply none.
 */
int machine_read(struct machine *machine, struct error *err);
/* Asks once, however often it is called. */
int machine_ask_nvml(struct machine *machine, struct error *err);
int machine_open_nvml(const struct machine *machine, struct nvml_session *session,
                      struct error *err);
/* Whether a device node is there, once nvidia-modprobe has been tried with these arguments. */
bool machine_provide_node(const struct machine *machine, const char *path, const char *first,
                          const char *second);
void machine_clear(struct machine *machine);
