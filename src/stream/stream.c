#include "stream/stream.h"

#include <pthread.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

#define HUGE_PAGE (2 * CHUNK_SIZE)

/* Chunks are reused for as long as the process lives: fresh memory costs more in page faults than
 * it costs to inflate into it. */
static struct {
    pthread_mutex_t lock;
    struct chunk *first;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void pool_add(struct chunk *chunk)
{
    pthread_mutex_lock(&pool.lock);
    chunk->next_free = pool.first;
    pool.first = chunk;
    pthread_mutex_unlock(&pool.lock);
}

static void pool_grow()
{
    uint8_t *page = must_allocate(aligned_alloc(HUGE_PAGE, HUGE_PAGE));

    madvise(page, HUGE_PAGE, MADV_HUGEPAGE);
    madvise(page, HUGE_PAGE, MADV_DONTFORK); /* neither a slow fork nor a large child */
    for (size_t offset = 0; offset < HUGE_PAGE; offset += CHUNK_SIZE) {
        struct chunk *chunk = xcalloc(1, sizeof *chunk);
        chunk->data = page + offset;
        pool_add(chunk);
    }
}

struct chunk *chunk_new()
{
    for (;; pool_grow()) {
        pthread_mutex_lock(&pool.lock);
        struct chunk *chunk = pool.first;
        if (chunk)
            pool.first = chunk->next_free;
        pthread_mutex_unlock(&pool.lock);
        if (chunk) {
            chunk->size = 0;
            return chunk_hold(chunk);
        }
    }
}

struct chunk *chunk_hold(struct chunk *chunk)
{
    atomic_fetch_add(&chunk->references, 1);
    return chunk;
}

void chunk_release(struct chunk *chunk)
{
    if (chunk && atomic_fetch_sub(&chunk->references, 1) == 1)
        pool_add(chunk);
}

size_t chunk_add(struct chunk *chunk, const void *data, size_t size)
{
    size = smaller(size, CHUNK_SIZE - chunk->size);
    memcpy(chunk->data + chunk->size, data, size);
    chunk->size += size;
    return size;
}

void stream_close(struct stream **stream)
{
    if (*stream)
        (*stream)->close(*stream);
    *stream = nullptr;
}

/* A file, a pipe or memory. */
struct source {
    struct stream stream;
    const uint8_t *memory;
    int fd;
    uint64_t offset;
    uint64_t left; /* UNKNOWN_SIZE for a pipe */
};

static void close_source(struct stream *stream)
{
    free(stream);
}

static uint64_t skip_source(struct stream *stream, uint64_t size)
{
    struct source *source = (struct source *)stream;

    size = smaller(size, source->left);
    source->offset += size;
    source->left -= size;
    return size;
}

static ssize_t fetch(struct source *source, uint8_t *out, size_t size)
{
    ssize_t got = (ssize_t)size;

    if (source->left == UNKNOWN_SIZE)
        return TEMP_FAILURE_RETRY(read(source->fd, out, size));
    if (source->memory)
        memcpy(out, source->memory + source->offset, size);
    else
        got = TEMP_FAILURE_RETRY(pread(source->fd, out, size, (off_t)source->offset));
    skip_source(&source->stream, got > 0 ? (uint64_t)got : 0);
    return got;
}

static int read_source(struct stream *stream, struct chunk **out, struct error *err)
{
    struct source *source = (struct source *)stream;
    struct chunk *chunk = chunk_new();
    ssize_t got = 0;

    for (size_t room; (room = smaller(CHUNK_SIZE - chunk->size, source->left)) > 0;) {
        if ((got = fetch(source, chunk->data + chunk->size, room)) <= 0)
            break;
        chunk->size += (size_t)got;
    }
    if (got < 0 || chunk->size == 0) {
        int result = got < 0 ? fail_errno(err, "cannot read") : 0;
        chunk_release(chunk);
        return result;
    }
    *out = chunk;
    return 1;
}

static struct stream *source_new(const void *memory, int fd, uint64_t offset, uint64_t size)
{
    struct source *source = xmalloc(sizeof *source);

    *source = (struct source){
        {read_source, close_source, size == UNKNOWN_SIZE ? nullptr : skip_source},
        memory,
        fd,
        offset,
        size,
    };
    return &source->stream;
}

struct stream *stream_from_range(int fd, uint64_t offset, uint64_t size)
{
    return source_new(nullptr, fd, offset, size);
}

struct stream *stream_from_pipe(int fd)
{
    return source_new(nullptr, fd, 0, UNKNOWN_SIZE);
}

struct stream *stream_from_memory(const void *data, size_t size)
{
    return source_new(data, -1, 0, size);
}

struct put_back {
    struct stream stream;
    struct chunk *first;
    struct stream *source;
};

static int read_put_back(struct stream *stream, struct chunk **chunk, struct error *err)
{
    struct put_back *self = (struct put_back *)stream;

    if (!self->first)
        return self->source->read(self->source, chunk, err);
    *chunk = take_pointer(self->first);
    return 1;
}

static uint64_t skip_put_back(struct stream *stream, uint64_t size)
{
    struct put_back *self = (struct put_back *)stream;

    return self->first ? 0 : self->source->skip(self->source, size);
}

static void close_put_back(struct stream *stream)
{
    struct put_back *self = (struct put_back *)stream;

    chunk_release(self->first);
    stream_close(&self->source);
    free(self);
}

struct stream *stream_put_back(struct chunk *first, struct stream *source)
{
    struct put_back *self = xmalloc(sizeof *self);

    *self = (struct put_back){
        {read_put_back, close_put_back, source->skip ? skip_put_back : nullptr}, first, source};
    return &self->stream;
}

struct counter {
    struct stream stream;
    struct stream *source;
    _Atomic uint64_t *count;
};

static int read_counter(struct stream *stream, struct chunk **chunk, struct error *err)
{
    struct counter *self = (struct counter *)stream;
    int more = self->source->read(self->source, chunk, err);

    if (more > 0)
        *self->count += (*chunk)->size;
    return more;
}

static void close_counter(struct stream *stream)
{
    stream_close(&((struct counter *)stream)->source);
    free(stream);
}

struct stream *stream_with_count(struct stream *source, _Atomic uint64_t *count)
{
    struct counter *self = xmalloc(sizeof *self);

    *self = (struct counter){{read_counter, close_counter}, source, count};
    return &self->stream;
}

int stream_read_all(struct stream *stream, uint64_t limit, struct buffer *out, struct error *err)
{
    struct chunk *chunk;
    int more;

    for (uint64_t total = 0; (more = stream->read(stream, &chunk, err)) > 0;) {
        total += chunk->size;
        if (out && total <= limit)
            buffer_add(out, chunk->data, chunk->size);
        chunk_release(chunk);
        if (total > limit)
            return fail(err, EFBIG, "it is larger than the limit of %s", format_size(limit).text);
    }
    return more;
}
