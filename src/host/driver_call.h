/* The inside of gpubox-driver. */
#pragma once

#include <dlfcn.h>

#include "base/json.h"

extern void *driver_handle;

/* Each function returns 0 for success; one that the library lacks, -1. */
#define CALL(name, parameters, ...)                                                                \
    __extension__({                                                                                \
        int(*function) parameters =                                                                \
            dlsym(driver_handle, name); /* NOLINT: a list takes no parentheses */                  \
        function ? function(__VA_ARGS__) : -1;                                                     \
    })

void add_version(json_object *answer, const char *key, int major, int minor);

/* What NVML knows of a device, which is an opaque pointer. What it does not report is left out. */
void add_identity(json_object *answer, void *device, bool with_status);
void add_links(json_object *answer, void *device);
