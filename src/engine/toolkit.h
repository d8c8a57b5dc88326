/* The settings of NVIDIA's toolkit that restrict access or say where the driver is. They go on
 * counting when gpubox takes its place. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"
#include "base/toml.h"

#define TOOLKIT_SETTINGS "/etc/nvidia-container-runtime/config.toml"

struct toolkit {
    bool takes_variable; /* NVIDIA_VISIBLE_DEVICES, also from a container without CAP_SYS_ADMIN */
    bool takes_mounts;   /* of /dev/null, below /var/run/nvidia-container-devices */
    bool skips_requirements, skips_compat, skips_imex;
    bool only_by_cdi;   /* a container may have only what the administrator's CDI files list */
    unsigned supported; /* capabilities */
    char *driver_root;  /* Null for / */
    struct strlist swarm_variables, runtimes;
};

/* A file that is there and cannot be understood is an error, since it may restrict. */
int toolkit_read(struct toolkit *toolkit, struct error *err);
/* The same, from a file that is already parsed. */
int toolkit_take(struct toolkit *toolkit, const struct toml *toml, struct error *err);
void toolkit_clear(struct toolkit *toolkit);
