#include "stream/decompress.h"

#include <errno.h>
#include <string.h>

#include "stream/gzip.h"
#include "stream/queue.h"
#include "stream/threads.h"
#include "stream/zstd.h"

enum {
    /* Guessing costs a third more work, and on fewer cores the other stages need them. */
    MIN_PARALLEL_CORES = 4,
    MIN_BYTES_PER_THREAD = 2 << 20,
    ZSTD_READ_AHEAD = 8
};

static bool has_magic(const struct chunk *first, size_t offset, const char *magic)
{
    return first && first->size >= offset + strlen(magic) &&
           memcmp(first->data + offset, magic, strlen(magic)) == 0;
}

static bool is_gzip(const struct chunk *first)
{
    return has_magic(first, 0, "\x1f\x8b\x08");
}

static bool is_zstd(const struct chunk *first)
{
    return has_magic(first, 0, "\x28\xb5\x2f\xfd") ||
           (has_magic(first, 1, "\x2a\x4d\x18") && first->data[0] >> 4 == 5); /* skippable */
}

bool is_compressed(const struct chunk *first)
{
    return is_gzip(first) || is_zstd(first);
}

struct stream *stream_decompress(struct stream *source, uint64_t size, struct error *err)
{
    struct chunk *first = NULL;

    if (source->read(source, &first, err) < 0) {
        stream_close(&source);
        return NULL;
    }
    source = stream_put_back(first, source);
    if (is_gzip(first)) {
        unsigned threads = (unsigned)smaller(idle_cores(), size / MIN_BYTES_PER_THREAD);
        return stream_from_gzip(source, threads < MIN_PARALLEL_CORES ? 1 : threads);
    }
    if (is_zstd(first))
        return stream_in_thread(stream_from_zstd(source), ZSTD_READ_AHEAD);
    if (has_magic(first, 1, "7zXZ") || has_magic(first, 4, "1AY&SY")) {
        error_set(err, EBADMSG, "it is compressed with %s; gpubox reads gzip, zstd and plain tar",
                  first->data[0] == 'B' ? "bzip2" : "xz");
        stream_close(&source);
    }
    return source;
}
