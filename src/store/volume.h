/* Named volumes: directories in the store that outlast containers. */
#pragma once

#include "base/tree.h"
#include "store/store.h"

/* The directory that holds them all: on the lasting disk, even if the store is on scratch. */
char *volume_folder(const struct store *store, struct error *err);
/* The absolute path of a volume, which is made if need be. One that is empty gets a copy of what
 * `image` (may be null) has at `target`, as in Docker. */
char *volume_provide(const struct store *store, const char *name, const struct tree *image,
                     const char *target, struct error *err);
