#include "stream/crc.h"

#include <isa-l/crc.h>
#include <pthread.h>

/* Polynomials are reflected: the top bit is x^0. */
#define POLYNOMIAL 0xedb88320u
#define X_TO_THE_8 (1u << 23)

/* What 2^n zero bytes multiply a CRC by. */
static uint32_t zero_run_factors[64];

static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;

    for (; a; a <<= 1) {
        product ^= a >> 31 ? b : 0;
        b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0);
    }
    return product;
}

static void make_factors()
{
    zero_run_factors[0] = X_TO_THE_8;
    for (size_t n = 1; n < 64; n++)
        zero_run_factors[n] = multiply(zero_run_factors[n - 1], zero_run_factors[n - 1]);
}

static uint32_t append_zeros(uint32_t crc, uint64_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_factors);
    for (; count; count &= count - 1)
        crc = multiply(crc, zero_run_factors[__builtin_ctzll(count)]);
    return crc;
}

uint32_t crc_add(uint32_t crc, const void *data, size_t size)
{
    return crc32_gzip_refl(crc, data, size);
}

uint32_t crc_join(uint32_t first, uint32_t second, uint64_t second_size)
{
    return append_zeros(first, second_size) ^ second;
}

uint32_t checksum_of_piece(const void *data, size_t size, uint64_t after)
{
    return append_zeros(~crc_add(UINT32_MAX, data, size), after);
}
