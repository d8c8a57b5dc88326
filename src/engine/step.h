/* The shim's work for a RUN step of `gpubox build`. The step gets the GPUs that the build asked
 * for, whatever the image's variables say, and afterwards its files show no trace of them. */
#pragma once

#include "engine/oci.h"

/* Makes the runtimes that this process's children start treat their containers as steps. The
 * request's `env` and `image` do not count. `network` is "host", "none", or anything else for a
 * private one; engine/step_network.h explains `complaint`. */
void step_announce(const struct gpu_request *request, const char *network, const char *complaint);
bool is_build_step();

/* Makes the plan, which is empty with no GPU, and puts its files and places in the root. `command`
 * is the real runtime's, which is about to create the container. */
int step_begin(struct oci_bundle *bundle, const struct strlist *command, struct gpu_plan *plan,
               struct error *err);
/* Once the container of the bundle in `folder` has been deleted. */
int step_end(const char *folder, struct error *err);
