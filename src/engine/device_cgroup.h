#pragma once

#include <sys/types.h>

#include "base/edit.h"
#include "base/error.h"

/* Lets the cgroup of a container's process read and write the edits' devices, on cgroup v1 or v2.
 * Where systemd owns the cgroup it is told too, so that a reload keeps them. */
int device_cgroup_allow(pid_t pid, const struct edit_list *edits, struct error *err);
