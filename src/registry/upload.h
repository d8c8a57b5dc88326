/* Puts blobs into a repository. Several threads may call these. */
#pragma once

#include "image/transfer.h"
#include "registry/registry.h"

/* Both return 1 if the repository now has the blob, 0 if not, or -1. */
int blob_is_there(struct registry *registry, const struct descriptor *blob, struct error *err);
/* From another repository of the same registry, without sending it. */
int blob_mount(struct registry *registry, const struct descriptor *blob, const char *from,
               struct error *err);

struct upload {
    /* Gives the blob from its start, for each try. */
    struct stream *(*open)(const struct upload *upload, struct error *err);
    const atomic_bool *cancelled; /* or null */
};

/* Sends a blob while it is being made, and fills in its digest and its size. */
int blob_upload(struct registry *registry, const struct upload *upload, struct descriptor *blob,
                struct error *err);
