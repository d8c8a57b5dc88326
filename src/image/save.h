#pragma once

#include "base/strlist.h"
#include "store/store.h"

/* Writes images, given by name or id, as one tar that is both a `docker save` archive and an OCI
 * layout. Layers are made again from their records, and checked against the config's digests. */
int save_images(const struct store *store, const struct strlist *names, int fd, struct error *err);
