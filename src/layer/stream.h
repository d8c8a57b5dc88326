/* The pull pipeline is a chain of streams, each of which hands out chunks in order:
 *
 *     network or file -> digest -> decompress -> unpack
 *
 * Chunks are shared, not copied, so a hasher and several writers can hold the same one. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct chunk {
    uint8_t *data;
    size_t size; /* never 0 once a stream has handed it out */
    size_t capacity;
    atomic_uint references;
};

/* A chunk with one reference and room for `capacity` bytes. All three are safe in any thread. */
struct chunk *chunk_new(size_t capacity);
struct chunk *chunk_hold(struct chunk *chunk);
void chunk_release(struct chunk *chunk); /* takes NULL */

/* An implementation puts this first in its own struct. One thread at a time calls it. */
struct stream {
    /* Blocks for the next chunk. Returns 1 with a reference for the caller, 0 at the end, or -1. */
    int (*read)(struct stream *stream, struct chunk **chunk, struct error *err);
    /* Stops its threads, closes the stream that it reads from, and frees it. Valid at any point. */
    void (*close)(struct stream *stream);
};
