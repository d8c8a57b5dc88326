/* Layers in the store, keyed by the digest of the blob that they came from. */
#pragma once

#include "layer/builder.h"
#include "store/item.h"
#include "stream/stream.h"

struct layer_facts {
    uint64_t tar_size;
    bool hides_lower, incomplete; /* as in struct builder */
    bool is_fixup;                /* it has no record */
};

int layer_read_facts(int layer, struct layer_facts *facts, struct error *err);
/* The tar of a layer in the store, which it holds, and that tar's size. `hollow` is as for
 * record_replay(). Null, with EBADMSG, if the layer is missing or damaged. */
struct stream *layer_open_tar(const struct store *store, const char *key, bool hollow,
                              uint64_t *size, struct error *err);
/* Finishes a builder's layer, writes its facts and publishes it. Returns the layer, held. */
int layer_publish(struct draft *draft, const char *key, struct builder *builder, uint64_t tar_size,
                  struct error *err);

/* Unpacks `blob`, which it closes, into the draft, and publishes that once the digest has matched.
 * An empty *key is filled in instead. `size` may be UNKNOWN_SIZE. On failure it first sets
 * *cancelled, if there is one, so that a read of the blob that waits can give up. */
int layer_import(struct draft *draft, struct stream *blob, uint64_t size, struct digest *key,
                 atomic_bool *cancelled, struct error *err);
