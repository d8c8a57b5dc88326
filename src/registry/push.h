#pragma once

#include "image/transfer.h"
#include "registry/settings.h"
#include "store/image.h"

struct push {
    const struct store *store;
    const struct image *image;
    struct reference target;
    /* Unless none, every layer has this. Else new blobs are gzip, and old ones stay as they are. */
    enum compression compression;
    progress_function *progress; /* it counts the bytes of the tars */

    /* The outcome. */
    struct digest digest; /* of the manifest */
    _Atomic uint64_t bytes_sent;
};

/* Sends what the repository lacks, and last of all the manifest, which moves the tag. */
int push_image(struct push *push, const struct registry_settings *settings, struct error *err);
