/* Finding damage in a layer. */
#pragma once

#include "base/strlist.h"
#include "store/reference.h"
#include "store/store.h"

/* Compares a layer's files with its inventory, and adds a line to `problems` for each fault. If it
 * finds none, and the layer has a record, it makes the tar again and gives its digest. */
void layer_verify(int layer, struct strlist *problems, struct digest *diff_id);

/* Marks as whole again those layers, but for `except`, that had lost their mark and are sound. */
void layers_mark_mended(const struct store *store, const char *except);
