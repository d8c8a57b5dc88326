/* What the GPUs of a machine are doing, and for whom. docs/sharing.md has the keys. */
#pragma once

#include "gpu/machine.h"

enum status_detail {
    DETAIL_NAMES, /* only names and UUIDs are sure to be there, which seldom takes NVML */
    DETAIL_USE,
    DETAIL_LINKS, /* NVLinks as well */
};

/* It asks NVML through `session`, which it opens if need be. With a sysroot from which nothing may
 * be loaded, most is unknown. "gpus" is in the order of the machine's list. */
json_object *gpu_status_read(struct machine *machine, struct nvml_session *session,
                             enum status_detail detail, struct error *err);
