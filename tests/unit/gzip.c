/* The gzip decoder, serial and parallel, against zlib. */
#include "unit.h"

#include <zlib.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "stream/block_finder.h"
#include "stream/crc.h"
#include "stream/guess.h"
#include "stream/gzip.h"

constexpr int MIB = 1 << 20;

/* Hands out small chunks of random sizes, so that a little data makes many pieces. */
struct crumbs {
    struct stream stream;
    const struct buffer *data;
    size_t offset, largest;
    uint64_t seed;
};

static int read_crumb(struct stream *stream, struct chunk **chunk, struct error *)
{
    struct crumbs *crumbs = (struct crumbs *)stream;
    size_t size = smaller(1 + random_below(&crumbs->seed, crumbs->largest),
                          crumbs->data->size - crumbs->offset);

    if (size == 0)
        return 0;
    *chunk = chunk_new();
    crumbs->offset += chunk_add(*chunk, crumbs->data->data + crumbs->offset, size);
    return 1;
}

static void close_crumbs(struct stream *stream)
{
    free(stream);
}

static struct stream *open_gzip(const struct buffer *packed, unsigned threads, size_t crumb)
{
    struct crumbs *crumbs = xmalloc(sizeof *crumbs);

    *crumbs = (struct crumbs){{read_crumb, close_crumbs}, packed, 0, crumb, packed->size};
    return stream_from_gzip(&crumbs->stream, threads);
}

static void add_member(struct buffer *packed, const void *data, size_t size, int level,
                       int strategy, gz_header *header)
{
    z_stream z = {.next_in = (Bytef *)data, .avail_in = (uInt)size};

    assert_int_equal(deflateInit2(&z, level, Z_DEFLATED, 31, 7, strategy), Z_OK);
    if (header)
        deflateSetHeader(&z, header);
    z.avail_out = (uInt)(size + size / 4 + 1024);
    z.next_out = (Bytef *)buffer_reserve(packed, z.avail_out);
    assert_int_equal(deflate(&z, Z_FINISH), Z_STREAM_END);
    packed->size += z.total_out;
    deflateEnd(&z);
}

static bool zlib_inflates(const struct buffer *packed, struct buffer *plain)
{
    z_stream z = {.next_in = (Bytef *)packed->data, .avail_in = (uInt)packed->size};
    int status;

    inflateInit2(&z, 31);
    do {
        z.next_out = (Bytef *)buffer_reserve(plain, MIB);
        z.avail_out = MIB;
        status = inflate(&z, Z_NO_FLUSH);
        plain->size += MIB - z.avail_out;
    } while (status == Z_OK || (status == Z_STREAM_END && z.avail_in && inflateReset(&z) == Z_OK));
    inflateEnd(&z);
    return status == Z_STREAM_END;
}

static void assert_agrees_with_zlib(const struct buffer *packed, size_t crumb)
{
    AUTO(buffer) expected = {};
    bool valid = zlib_inflates(packed, &expected);

    for (unsigned threads = 1; threads <= 6; threads += 5) {
        autostream struct stream *stream = open_gzip(packed, threads, crumb);
        AUTO(buffer) actual = {};
        struct error err = {};

        if ((stream_read_all(stream, UNKNOWN_SIZE, &actual, &err) == 0) != valid)
            fail_msg("zlib %s it; on %u threads: '%s'", valid ? "takes" : "refuses", threads,
                     err.text);
        if (valid)
            assert_true(actual.size == expected.size &&
                        (!actual.size || memcmp(actual.data, expected.data, actual.size) == 0));
    }
}

/* Stretches of words, of noise, of zeros and of repeats from far back. */
static void add_mixture(struct buffer *out, size_t size, uint64_t *seed)
{
    for (size_t end = out->size + size; out->size < end;) {
        size_t kind = random_below(seed, 8), until = out->size + random_below(seed, 60000);
        size_t distance = 1 + random_below(seed, 32768);

        while (out->size < until) {
            uint64_t word = kind == 0 ? 0 : random_next(seed);
            if (kind == 2 && out->size >= distance + sizeof word)
                memcpy(&word, out->data + out->size - distance - sizeof word, sizeof word);
            if (kind > 2)
                buffer_printf(out, "w%zx ", (size_t)(word % (1 + (word >> 52))) * 2654435761);
            else
                buffer_add(out, &word, sizeof word);
        }
    }
}

TEST(every_level_and_strategy)
{
    for (uint64_t round = 0; round < 14; round++) {
        AUTO(buffer) plain = {};
        AUTO(buffer) packed = {};
        uint64_t seed = round;

        add_mixture(&plain, 3 * MIB, &seed);
        add_member(&packed, plain.data, plain.size, round < 10 ? (int)round : 6,
                   round < 10 ? Z_DEFAULT_STRATEGY : (int)round - 9, nullptr);
        assert_agrees_with_zlib(&packed, round % 2 ? 40000 : 200000);
    }
}

TEST(members_with_every_header_field)
{
    gz_header header = {.extra = (Bytef *)"xy", .name = (Bytef *)"a", .comment = (Bytef *)""};
    AUTO(buffer) plain = {};
    AUTO(buffer) packed = {};
    uint64_t seed = 1;

    add_mixture(&plain, MIB, &seed);
    for (int i = 0; i < 12; i++) {
        header.extra_len = (uInt)i % 3;
        header.hcrc = i & 2;
        add_member(&packed, plain.data, i % 4 ? random_below(&seed, plain.size) : (size_t)i, i % 9,
                   0, i % 2 ? &header : nullptr);
        if (i == 1)
            assert_agrees_with_zlib(&packed, 3);
    }
    assert_agrees_with_zlib(&packed, 30000);
}

/* The inner file's block headers look like starts, and are false. */
TEST(gzip_inside_stored_blocks)
{
    AUTO(buffer) plain = {};
    AUTO(buffer) inner = {};
    uint64_t seed = 2;

    add_mixture(&plain, 3 * MIB, &seed);
    add_member(&inner, plain.data, plain.size, 6, 0, nullptr);
    add_mixture(&inner, MIB, &seed);
    for (int level = 0; level <= 6; level += 6) {
        AUTO(buffer) outer = {};
        add_member(&outer, inner.data, inner.size, level, 0, nullptr);
        assert_agrees_with_zlib(&outer, 60000);
    }
}

/* A piece grows past what a guess may hold, with every byte coming from the unknown window. */
TEST(long_runs_of_zeros)
{
    AUTO(buffer) plain = {};
    AUTO(buffer) packed = {};
    uint64_t seed = 3;

    add_mixture(&plain, MIB, &seed);
    memset(buffer_reserve(&plain, 90 * MIB), 0, 90 * MIB);
    plain.size += 90 * MIB;
    add_mixture(&plain, MIB, &seed);
    add_member(&packed, plain.data, plain.size, 6, 0, nullptr);
    assert_agrees_with_zlib(&packed, 16000);
}

TEST(cut_and_damaged_streams)
{
    AUTO(buffer) plain = {};
    AUTO(buffer) packed = {};
    uint64_t seed = 4;

    add_mixture(&plain, MIB, &seed);
    add_member(&packed, plain.data, plain.size, 6, 0, nullptr);
    for (size_t round = 0; round < 80; round++) {
        size_t place = round < 18 ? packed.size - 1 - round / 2 : random_below(&seed, packed.size);
        uint8_t flip = (uint8_t)(1 << random_below(&seed, 8));
        uint8_t *byte = (uint8_t *)packed.data + place;

        if (round % 2) {
            assert_agrees_with_zlib(&(struct buffer){packed.data, place}, 20000);
        } else {
            *byte ^= flip;
            assert_agrees_with_zlib(&packed, 20000);
            *byte ^= flip;
        }
    }
}

TEST(closing_early_stops_the_workers)
{
    AUTO(buffer) plain = {};
    AUTO(buffer) packed = {};
    uint64_t seed = 5;

    add_mixture(&plain, 4 * MIB, &seed);
    add_member(&packed, plain.data, plain.size, 1, 0, nullptr);
    for (int reads = 0; reads < 4; reads++) {
        autostream struct stream *stream = open_gzip(&packed, 8, 30000);
        struct chunk *chunk;
        struct error err;

        for (int i = 0; i < reads; i++) {
            assert_int_equal(stream->read(stream, &chunk, &err), 1);
            chunk_release(chunk);
        }
    }
}

/* The tests above would also pass if no guess were ever taken. */
TEST(a_guess_at_a_found_start_is_spliced_and_right)
{
    AUTO(buffer) plain = {};
    AUTO(buffer) packed = {};
    uint64_t seed = 6;
    size_t spliced = 0, bit;
    struct error err;

    add_mixture(&plain, 900000, &seed);
    add_member(&packed, plain.data, plain.size, 6, 0, nullptr);

    uint8_t *data = (uint8_t *)packed.data;
    for (size_t from = packed.size / 4; from < packed.size * 3 / 4; from += packed.size / 20) {
        autofree struct gunzip *truth = xcalloc(1, sizeof *truth);
        autofree struct guess *guess = xcalloc(1, sizeof *guess);
        struct chunk *head = chunk_new();

        assert_true(find_block_start(data + from, packed.size - from, &bit));
        size_t cut = from + (bit + 7) / 8, lead = (8 - bit % 8) % 8;
        struct piece piece = {{true, (uint8_t)lead, (uint8_t)(data[cut - 1] >> (8 - lead))},
                              {{nullptr, data + cut, packed.size - cut}},
                              .count = 1};

        assert_int_equal(gunzip_decode(truth, &(struct slice){nullptr, data, cut}, head, &err), 0);
        assert_true(guess_decode(guess, &piece) && guess_splice(guess, piece.start, truth));
        guess_resolve(guess);
        assert_int_equal(head->size + guess->chunks[0].bytes->size, plain.size);
        assert_memory_equal(guess->chunks[0].bytes->data, plain.data + head->size,
                            plain.size - head->size);
        assert_int_equal(crc_join(truth->crc, guess->chunks[0].crc, plain.size - head->size),
                         crc32(0, (Bytef *)plain.data, (uInt)plain.size));
        guess_clear(guess);
        chunk_release(head);
        spliced++;
    }
    assert_true(spliced >= 10);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_level_and_strategy),
        cmocka_unit_test(members_with_every_header_field),
        cmocka_unit_test(gzip_inside_stored_blocks),
        cmocka_unit_test(long_runs_of_zeros),
        cmocka_unit_test(cut_and_damaged_streams),
        cmocka_unit_test(closing_early_stops_the_workers),
        cmocka_unit_test(a_guess_at_a_found_start_is_spliced_and_right),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
