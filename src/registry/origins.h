/* The blobs that hold a layer's tar, and the repositories that have had them. The store keeps no
 * blob, so this is how a push knows what it need not make again. */
#pragma once

#include "image/manifest.h"
#include "store/image.h"

struct origin {
    struct descriptor blob;
    struct reference place; /* its version does not count */
};

struct origin_list {
    struct origin *items;
    size_t count;
};

/* Appends what earlier pushes made of the layer with this key, whose tar they found to have the
 * digest `diff_id`. The latest comes first. */
void origins_read(const struct store *store, const char *key, const char *diff_id,
                  struct origin_list *origins);
/* Notes one more, where the layer's directory can be written. */
void origin_note(const struct store *store, const char *key, const char *diff_id,
                 const struct origin *origin);
void origin_list_clear(struct origin_list *origins);
