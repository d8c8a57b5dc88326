#pragma once

#include "gpu/choice.h"

/* Two GPUs, the first with a MIG instance, of which NVML has already been asked. */
static inline struct machine made_up_machine(struct gpu gpus[2])
{
    gpus[0] = (struct gpu){"0000:10:00.0", "GPU-0abc", "A", 0, {{5, 0, "MIG-0abc"}}, 1, 2, "9.0"};
    gpus[1] = (struct gpu){"0001:3b:00.0", "GPU-1abc", "B", 1, .brand = 5, "6.1"};
    return (struct machine){.gpus = {"580.65.06", gpus, 2},
                            .host_count = 2,
                            .usable = 3,
                            .asked_nvml = true,
                            .cuda = {"13.0"}};
}
