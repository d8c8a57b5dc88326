/* What only NVML knows. It takes from 10 ms to seconds, so it is asked only when that matters. */
#pragma once

#include "host/gpus.h"

struct cuda_version {
    char text[24];
};

/* Fills in each GPU's brand, architecture and UUID, and its MIG instances in NVML's order. NVML
 * runs in gpubox-driver, so that a stuck driver cannot hang us and nothing of it stays loaded.
 * `library` is a path on the host, or null. */
int nvml_ask(const struct host *host, const char *library, struct gpu_list *gpus,
             struct cuda_version *cuda, struct error *err);
/* As NVIDIA_REQUIRE_* spells it. */
const char *nvml_brand_name(int brand);
