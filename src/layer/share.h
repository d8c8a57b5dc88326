/* Large files that several layers have are stored once. */
#pragma once

#include "layer/inventory.h"
#include "store/store.h"

/* Makes each large file of a layer that is being built share its blocks with an equal file of a
 * layer in the store: by reflink if the file system can, and else by a hard link. Then it lists the
 * layer's own large files for those that come later. */
int share_large_files(const struct store *store, int layer, const struct inventory *inventory,
                      struct error *err);

/* `old` is a damaged copy of the verified `layer`. Where one of its files is a hard link that other
 * layers have too, this writes the right bytes into it. Returns whether it mended any. */
bool mend_shared_files(int old, int layer, const struct inventory *inventory);
