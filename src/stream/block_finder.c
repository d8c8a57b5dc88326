#include "stream/block_finder.h"

#include <endian.h>
#include <pthread.h>
#include <string.h>

constexpr int PRECODE_SYMBOLS = 19;
constexpr int PRECODE_BITS = 7;
constexpr int CODE_BITS = 15;
constexpr int END_OF_BLOCK = 256;
constexpr int PRECODE_OFFSET = 17;    /* after BFINAL, BTYPE, HLIT, HDIST and HCLEN */
constexpr int MAX_HEADER_BYTES = 600; /* with room for the last 8-byte load */
constexpr int BYTES_PER_STEP = 6;     /* a 64-bit load shows the first 13 bits at 48 starts */

/* For four 3-bit code lengths: how many of the precode's 128 leaves they cover. */
static uint16_t leaves_of_four[1 << 12];

static void make_table()
{
    for (unsigned lengths = 0; lengths < 1 << 12; lengths++)
        for (unsigned rest = lengths; rest; rest >>= 3)
            if (rest & 7)
                leaves_of_four[lengths] += (uint16_t)(1 << PRECODE_BITS >> (rest & 7));
}

/* At least 57 bits from `bit` on. */
static uint64_t peek(const uint8_t *data, size_t bit)
{
    uint64_t word;

    memcpy(&word, data + bit / 8, sizeof word);
    return le64toh(word) >> bit % 8;
}

static bool is_complete_precode(uint64_t lengths)
{
    unsigned leaves = 0;

    for (int group = 0; group < 5; group++)
        leaves += leaves_of_four[lengths >> 12 * group & 0xfff];
    return leaves == 1 << PRECODE_BITS;
}

struct precode_entry {
    uint8_t symbol, length;
};

static unsigned reverse_bits(unsigned code, unsigned length)
{
    unsigned reversed = 0;

    for (; length > 0; length--, code >>= 1)
        reversed = reversed << 1 | (code & 1);
    return reversed;
}

static void build_precode(uint64_t lengths, struct precode_entry table[1 << PRECODE_BITS])
{
    /* Where each symbol's length stands in the header. */
    static const uint8_t place[PRECODE_SYMBOLS] = {3, 17, 15, 13, 11, 9,  7, 5, 4, 6,
                                                   8, 10, 12, 14, 16, 18, 0, 1, 2};
    unsigned code = 0;

    for (unsigned length = 1; length <= PRECODE_BITS; length++, code <<= 1)
        for (unsigned symbol = 0; symbol < PRECODE_SYMBOLS; symbol++)
            if ((lengths >> 3 * place[symbol] & 7) == length)
                for (unsigned i = reverse_bits(code++, length); i < 1 << PRECODE_BITS;
                     i += 1u << length)
                    table[i] = (struct precode_entry){(uint8_t)symbol, (uint8_t)length};
}

/* Reads the code lengths at `bit`. The literal code must be complete and able to end the block;
 * the distance code may also be empty, or a single bit. */
static bool has_valid_codes(const uint8_t *data, size_t bit, uint64_t precode, unsigned literals,
                            unsigned distances)
{
    static const struct {
        uint8_t bits, least;
    } repeats[] = {{2, 3}, {3, 3}, {7, 11}};
    const unsigned all = 1 << CODE_BITS, total = literals + distances;
    struct precode_entry table[1 << PRECODE_BITS] = {};
    unsigned leaves[2] = {0, 0}, length = 0;

    build_precode(precode, table);
    for (unsigned next = 0; next < total;) {
        uint64_t bits = peek(data, bit);
        struct precode_entry entry = table[bits % (1 << PRECODE_BITS)];
        unsigned count = 1;

        bit += entry.length;
        if (entry.symbol < 16) {
            length = entry.symbol;
        } else {
            unsigned extra = repeats[entry.symbol - 16].bits;
            count =
                repeats[entry.symbol - 16].least + (unsigned)(bits >> entry.length) % (1u << extra);
            bit += extra;
            length = entry.symbol == 16 ? length : 0;
        }
        if (next + count > total || (entry.symbol == 16 && next == 0))
            return false;
        for (; count > 0; count--, next++) {
            leaves[next >= literals] += length ? all >> length : 0;
            if (leaves[0] > all || (next == END_OF_BLOCK && length == 0))
                return false;
        }
    }
    return leaves[0] == all && (leaves[1] == all || leaves[1] == all / 2 || leaves[1] == 0);
}

static bool is_header(const uint8_t *data, size_t bit)
{
    unsigned counts = (unsigned)peek(data, bit + 3);
    unsigned precode_bits = 3 * (4 + (counts >> 10 & 15));
    uint64_t precode = peek(data, bit + PRECODE_OFFSET) & (((uint64_t)1 << precode_bits) - 1);

    return is_complete_precode(precode) &&
           has_valid_codes(data, bit + PRECODE_OFFSET + precode_bits, precode, 257 + (counts & 31),
                           1 + (counts >> 5 & 31));
}

bool find_block_start(const uint8_t *data, size_t size, size_t *bit)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_table);
    for (size_t byte = 0; byte + BYTES_PER_STEP + MAX_HEADER_BYTES <= size;
         byte += BYTES_PER_STEP) {
        uint64_t w = peek(data, 8 * byte);
        uint64_t four_ones = w & w >> 1 & w >> 2 & w >> 3;
        /* BFINAL is 0, BTYPE is 2, and neither HLIT nor HDIST is 30 or 31. */
        uint64_t starts = ~w & ~(w >> 1) & w >> 2 & ~(four_ones >> 4) & ~(four_ones >> 9);

        for (starts &= ((uint64_t)1 << 8 * BYTES_PER_STEP) - 1; starts; starts &= starts - 1) {
            *bit = 8 * byte + (size_t)__builtin_ctzll(starts);
            if (is_header(data, *bit))
                return true;
        }
    }
    return false;
}
