#pragma once

#include "layer/builder.h"
#include "stream/stream.h"

/* Reads a tar to its last byte into a builder that has begun, and writes the layer's record. It
 * refuses more than `size_limit` bytes, and gives the tar's size. */
int unpack(struct builder *builder, struct stream *source, uint64_t size_limit, uint64_t *size,
           struct error *err);
