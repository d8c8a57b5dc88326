/* An OCI runtime that adds the GPUs to a container's config.json, and leaves the rest to runc. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"

/* Takes runc's arguments, and becomes runc or crun. If it fails, it also writes the error to the
 * log that they name, which is where containerd looks. It returns an exit status only after
 * deleting a build's step. */
int shim_run(const struct strlist *words, struct error *err);
