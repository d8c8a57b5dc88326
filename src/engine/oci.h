/* Another engine's container, as its OCI bundle describes it, and the GPUs that it asks for. */
#pragma once

#include "base/json.h"
#include "engine/toolkit.h"
#include "gpu/plan.h"

struct oci_bundle {
    char *path;      /* of its config.json */
    char *root_path; /* absolute */
    json_object *spec;
    struct strlist env;
    struct tree root; /* with none of the mounts below it; empty until it is opened */
};

int oci_bundle_read(struct oci_bundle *bundle, const char *folder, struct error *err);
int oci_bundle_open_root(struct oci_bundle *bundle, struct error *err);
void oci_bundle_clear(struct oci_bundle *bundle);

/* Returns 1 with the plan, 0 if the container asks for no GPU, or -1. */
int oci_plan(struct oci_bundle *bundle, const struct toolkit *toolkit, struct gpu_plan *plan,
             struct error *err);
/* Makes the edits' links, files and places to mount on, in the container's root. */
int oci_prepare_root(const struct oci_bundle *bundle, const struct edit_list *edits,
                     struct error *err);
/* Appends the options of the mount for a bind edit. */
void oci_mount_options(const struct edit *edit, struct strlist *options);
/* Whether we are the machine's own root, rather than a rootless engine's. */
bool has_root_over_host();
