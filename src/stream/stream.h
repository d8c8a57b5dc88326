/* The pull pipeline is a chain of streams, each of which hands out chunks in order:
 *
 *     network or file -> digest -> decompress -> unpack
 *
 * Chunks are shared, not copied, so a hasher and several writers can hold the same one. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

#define CHUNK_SIZE ((size_t)1 << 20)
#define UNKNOWN_SIZE UINT64_MAX

struct chunk {
    uint8_t *data; /* CHUNK_SIZE bytes */
    size_t size;   /* never 0 once a stream has handed it out */
    atomic_uint references;
    struct chunk *next_free;
};

/* All three are safe in any thread. A new chunk is empty and has one reference. */
struct chunk *chunk_new();
struct chunk *chunk_hold(struct chunk *chunk);
void chunk_release(struct chunk *chunk); /* takes null */
/* Appends as much as fits, and returns how much that was. */
size_t chunk_add(struct chunk *chunk, const void *data, size_t size);

/* A part of a chunk. */
struct slice {
    struct chunk *chunk;
    uint8_t *data;
    size_t size;
};

/* An implementation puts this first in its own struct. One thread at a time calls it. */
struct stream {
    /* Blocks for the next chunk. Returns 1 with a reference for the caller, 0 at the end, or -1. */
    int (*read)(struct stream *stream, struct chunk **chunk, struct error *err);
    /* Stops its threads, closes the stream that it reads from, and frees it. Valid at any point. */
    void (*close)(struct stream *stream);
    /* Where it is not null: passes over up to `size` bytes unread, and returns how many. */
    uint64_t (*skip)(struct stream *stream, uint64_t size);
};

void stream_close(struct stream **stream); /* takes a pointer to null */
#define autostream __attribute__((cleanup(stream_close)))

/* `size` bytes of a regular file, from `offset` on. It does not own the descriptor. */
struct stream *stream_from_range(int fd, uint64_t offset, uint64_t size);
/* The rest of a pipe or the like. It does not own the descriptor. */
struct stream *stream_from_pipe(int fd);
/* It does not own the bytes. */
struct stream *stream_from_memory(const void *data, size_t size);
/* Hands out `first` (it takes the reference; may be null), and then the rest of `source`. */
struct stream *stream_put_back(struct chunk *first, struct stream *source);
/* Passes `source` on, and adds the size of each chunk to *count. */
struct stream *stream_with_count(struct stream *source, _Atomic uint64_t *count);

/* Appends the rest of a stream to `out`, or drops it if `out` is null. Past `limit` is EFBIG. */
int stream_read_all(struct stream *stream, uint64_t limit, struct buffer *out, struct error *err);

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}
