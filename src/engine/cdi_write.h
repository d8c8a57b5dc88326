/* Describes a machine's GPUs in the Container Device Interface. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

struct cdi_options {
    const char *sysroot, *driver_root; /* either may be null */
    const char *strategies;            /* for names: of index, uuid and type-index, with commas */
};

json_object *cdi_generate(const struct cdi_options *options, struct error *err);
void cdi_format_yaml(json_object *spec, struct buffer *out);
