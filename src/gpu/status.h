/* What the GPUs of a machine are doing, and for whom. docs/sharing.md has the keys. */
#pragma once

#include "gpu/machine.h"

/* It asks NVML through `session`, which it opens if need be. With a sysroot from which nothing may
 * be loaded, most is unknown. "gpus" is in the order of the machine's list. */
json_object *gpu_status_read(struct machine *machine, struct nvml_session *session, bool with_links,
                             struct error *err);
