/* What NVML knows about a GPU. Whatever it does not tell is NAN. */
#pragma once

#include "selftest/worker/gpu.h"

struct readings {
    double celsius, watts, megahertz;
    double throttles; /* NVML's bits */
};

struct ecc_counts {
    double corrected, uncorrected; /* since the driver was loaded */
};

/* The tests go on without it, if need be. */
void sensors_start(const char *library);
void sensors_attach(struct gpu *gpu);

struct readings sensors_read(const struct gpu *gpu);
struct ecc_counts sensors_ecc(const struct gpu *gpu);
/* Processes that compute on it, ourselves included. */
double sensors_process_count(const struct gpu *gpu);
/* Without what the driver reserves. */
double sensors_used_memory(const struct gpu *gpu);
/* How many NVLinks lead to the GPU at that PCI address, or to a switch. */
unsigned sensors_nvlinks(const struct gpu *gpu, const char *peer);

/* These add to the open record. */
void record_readings(struct readings readings);
void record_limits(const struct gpu *gpu);
/* An idle GPU slows its link, so this belongs just after a copy. */
void record_link(const struct gpu *gpu);
