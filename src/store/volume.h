/* Named volumes: directories in the store that outlast containers. */
#pragma once

#include "base/tree.h"
#include "store/store.h"

/* The absolute path of a volume. A new one starts as a copy of what `image` (may be null) has at
 * `target`, as in Docker. The caller holds the store's lock. */
char *volume_provide(const struct store *store, const char *name, const struct tree *image,
                     const char *target, struct error *err);
