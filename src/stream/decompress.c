#include "stream/decompress.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "stream/gzip.h"
#include "stream/queue.h"
#include "stream/threads.h"
#include "stream/zstd.h"

/* Guessing costs a third more work, and on fewer cores the other stages need them. */
constexpr int MIN_PARALLEL_CORES = 4;
constexpr int MIN_BYTES_PER_THREAD = 2 << 20;
constexpr int ZSTD_READ_AHEAD = 8;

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

struct sniffer {
    struct stream stream;
    struct stream *inner; /* the source; once that is sniffed, what decodes it */
    uint64_t size;
    bool sniffed;
};

static int sniff(struct sniffer *self, struct error *err)
{
    unsigned threads = (unsigned)smaller(idle_cores(), self->size / MIN_BYTES_PER_THREAD);
    struct chunk *first = nullptr;

    if (self->inner->read(self->inner, &first, err) < 0)
        return -1;
    self->sniffed = true;
    self->inner = stream_put_back(first, self->inner);
    if (is_gzip(first))
        self->inner = stream_from_gzip(self->inner, threads < MIN_PARALLEL_CORES ? 1 : threads);
    else if (is_zstd(first))
        self->inner = stream_in_thread(stream_from_zstd(self->inner), ZSTD_READ_AHEAD);
    else if (has_magic(first, 0, "\3757zXZ") || has_magic(first, 4, "1AY&SY"))
        return fail(err, EBADMSG, "it is compressed with %s; gpubox reads gzip, zstd and plain tar",
                    first->data[0] == 'B' ? "bzip2" : "xz");
    return 0;
}

static int read_sniffer(struct stream *stream, struct chunk **chunk, struct error *err)
{
    struct sniffer *self = (struct sniffer *)stream;

    if (!self->sniffed && sniff(self, err) < 0)
        return -1;
    return self->inner->read(self->inner, chunk, err);
}

static uint64_t skip_sniffer(struct stream *stream, uint64_t size)
{
    struct sniffer *self = (struct sniffer *)stream;

    return self->sniffed && self->inner->skip ? self->inner->skip(self->inner, size) : 0;
}

static void close_sniffer(struct stream *stream)
{
    stream_close(&((struct sniffer *)stream)->inner);
    free(stream);
}

struct stream *stream_decompress(struct stream *source, uint64_t size)
{
    struct sniffer *self = xmalloc(sizeof *self);

    *self = (struct sniffer){{read_sniffer, close_sniffer, skip_sniffer}, source, size};
    return &self->stream;
}
