/* The PCIe links between a GPU and the host's memory. */
#pragma once

#include "doctor/exam.h"

struct link {
    double speed;     /* bytes a second, one way; NAN if unknown */
    const char *name; /* "PCIe 4.0 x16" */
    bool is_external;
};

/* The best that the GPU could have in this machine. */
struct link widest_link(struct exam *exam, json_object *gpu);
/* `figure` tells how the GPU's own link ran under load. Virtual machines and Thunderbolt bridges
 * claim links that are not there, so one that is slower than `fastest_copy` does not count. */
struct link narrowest_link(struct exam *exam, json_object *gpu, json_object *figure,
                           double fastest_copy);
