/* An OCI runtime that adds the GPUs to a container's config.json, and leaves the rest to runc. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"

/* Takes runc's arguments, and becomes runc or crun. It returns only if it fails, and has then also
 * written the error to the log that they name, which is where containerd looks. */
int shim_run(const struct strlist *words, struct error *err);
