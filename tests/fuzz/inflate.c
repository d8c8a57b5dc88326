/* The input is a raw deflate stream. Cut into small pieces and guessed on several threads, it gives
 * what zlib makes of it. */
#include <zlib.h>

#include "fuzz.h"
#include "stream/gzip.h"

constexpr int MAX_OUTPUT = 4 << 20;
constexpr int PIECES = 24;

/* Appends what zlib takes of the input, and a trailer that suits. False if it is not valid. */
static bool wrap(const uint8_t *data, size_t size, struct buffer *packed, struct buffer *plain)
{
    z_stream z = {.next_in = (Bytef *)data, .avail_in = (uInt)size};

    z.next_out = (Bytef *)buffer_reserve(plain, z.avail_out = MAX_OUTPUT);
    inflateInit2(&z, -15);

    bool is_valid = inflate(&z, Z_FINISH) == Z_STREAM_END;
    uint32_t trailer[] = {(uint32_t)crc32(0, (Bytef *)plain->data, (uInt)z.total_out),
                          (uint32_t)z.total_out};
    plain->size = z.total_out;
    buffer_add(packed, "\x1f\x8b\x08\0\0\0\0\0\0\3", 10);
    buffer_add(packed, data, is_valid ? z.total_in : size);
    buffer_add(packed, trailer, sizeof trailer);
    inflateEnd(&z);
    return is_valid;
}

static struct stream *in_pieces(const struct buffer *packed)
{
    struct stream *stream = stream_from_memory("", 0);

    for (size_t end = packed->size, step = end / PIECES + 1; end > 0; end -= smaller(end, step)) {
        struct chunk *chunk = chunk_new();

        chunk_add(chunk, packed->data + end - smaller(end, step), smaller(end, step));
        stream = stream_put_back(chunk, stream);
    }
    return stream;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(buffer) packed = {};
    AUTO(buffer) expected = {};
    AUTO(buffer) actual = {};
    struct error err;
    bool is_valid = wrap(data, size, &packed, &expected);
    autostream struct stream *stream = stream_from_gzip(in_pieces(&packed), 4);
    bool has_inflated = stream_read_all(stream, MAX_OUTPUT, &actual, &err) == 0;

    MUST(has_inflated || !is_valid);
    MUST(!is_valid || (actual.size == expected.size &&
                       (!actual.size || memcmp(actual.data, expected.data, actual.size) == 0)));
    return 0;
}
