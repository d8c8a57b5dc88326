/* The NVIDIA GPUs of a machine, as its kernel module reports them in /proc. */
#pragma once

#include "host/host.h"

#define NVIDIA_PROC "/proc/driver/nvidia"

constexpr int NVIDIA_MAJOR = 195;
constexpr int CONTROL_MINOR = 255;
constexpr int MAX_GPUS = 64;
constexpr int MAX_INSTANCES = 8; /* of MIG, on one GPU */
constexpr int UUID_SIZE = 96;

struct mig_instance {
    unsigned gpu_instance, compute_instance;
    char uuid[UUID_SIZE]; /* from NVML */
};

struct gpu {
    char address[16];     /* "0000:3b:00.0" */
    char uuid[UUID_SIZE]; /* "GPU-..."; empty until the driver has first started the GPU */
    char model[96];
    unsigned minor;
    struct mig_instance instances[MAX_INSTANCES];
    size_t instance_count;
    /* From NVML; -1 and "" until then. */
    int brand;
    char architecture[16]; /* the compute capability: "9.0" */
};

struct gpu_list {
    char driver_version[32]; /* of the kernel module; empty if it is not loaded */
    struct gpu *items;       /* by PCI address, which is nvidia-smi's order */
    size_t count;
};

void gpu_list_read(const struct host *host, struct gpu_list *gpus);
/* Whether NVML would add no name or UUID to the list, of a GPU or of a MIG instance. */
bool gpu_list_has_all_names(const struct host *host, const struct gpu_list *gpus);
void gpu_list_clear(struct gpu_list *gpus);

/* Whether this is Windows' Linux, where the GPUs are behind /dev/dxg. */
bool host_is_wsl(const struct host *host);
/* Appends the /dev/nvidia-caps nodes that grant a MIG instance. */
void mig_instance_nodes(const struct host *host, const struct gpu *gpu,
                        const struct mig_instance *instance, struct strlist *nodes);
/* Appends the one that grants a capability such as "mig/config", if the driver has that. */
void capability_node(const struct host *host, const char *name, struct strlist *nodes);
/* The major number of a character device's driver, or -1. */
int host_major_of(const struct host *host, const char *driver);
