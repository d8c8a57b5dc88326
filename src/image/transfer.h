/* Moves an image's layers, several at once. */
#pragma once

#include <stdatomic.h>

#include "image/manifest.h"
#include "store/store.h"
#include "stream/stream.h"

enum transfer_state {
    TRANSFER_QUEUED,
    TRANSFER_WAITING, /* for another process that fetches the same layer */
    TRANSFER_RUNNING,
    TRANSFER_DONE,
    TRANSFER_PRESENT, /* the store had it, or else the registry */
};

struct transfer {
    struct descriptor blob;
    _Atomic enum transfer_state state;
    _Atomic uint64_t received;
    atomic_bool *cancelled; /* while it is under way */
};

/* Where blobs come from: a registry or an archive. Its user checks their digests. */
struct blob_source {
    /* Appends a manifest, an index or else a config to `out`. */
    int (*read_document)(struct blob_source *source, const struct descriptor *blob,
                         bool is_manifest, struct buffer *out, struct error *err);
    /* Several threads call this. The stream counts into `received`, and heeds `cancelled`. */
    struct stream *(*open_layer)(struct blob_source *source, struct transfer *transfer,
                                 struct error *err);
};

/* Called about ten times a second while layers arrive, and with `ended` once at the end. */
typedef void progress_function(const struct transfer *transfers, size_t count, bool ended);

/* Does one transfer, in a thread of its own, and sets its state. */
typedef int transfer_function(void *context, struct transfer *transfer, struct error *err);

/* Does those that are queued, the largest first. The first failure cancels the others. */
int transfers_run(struct transfer *transfers, size_t count, transfer_function *move, void *context,
                  progress_function *progress, struct error *err);

/* Layers that are kept from deletion until an image refers to them. */
struct held_layers {
    int *fds;
    size_t count;
    struct strlist added; /* the keys of those that are new to the store */
};

/* Brings layers into the store. `progress` may be null. What has arrived is in `held` also after a
 * failure. */
int transfer_layers(const struct store *store, struct blob_source *source,
                    const struct manifest *manifest, progress_function *progress,
                    struct held_layers *held, struct error *err);
