#include "layer/stream.h"

#include <stdlib.h>

#include "base/alloc.h"

struct chunk *chunk_new(size_t capacity)
{
    struct chunk *chunk = xmalloc(sizeof *chunk);

    *chunk = (struct chunk){.data = xmalloc(capacity), .capacity = capacity, .references = 1};
    return chunk;
}

struct chunk *chunk_hold(struct chunk *chunk)
{
    atomic_fetch_add(&chunk->references, 1);
    return chunk;
}

void chunk_release(struct chunk *chunk)
{
    if (chunk && atomic_fetch_sub(&chunk->references, 1) == 1) {
        free(chunk->data);
        free(chunk);
    }
}
