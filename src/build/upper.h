/* A container's writable layer as a layer's tar. */
#pragma once

#include "build/owners.h"
#include "build/provided.h"

struct upper {
    int dir;
    const struct provided *provided; /* new files belong to its user */
    const struct owners *owners;
};

/* It fails if a file changes while it is read. `upper` must outlast the stream. */
struct stream *stream_from_upper(struct upper *upper);
