/* The kernels of src/selftest/kernels, for the CPU. */
#include <string.h>

#include "cuda.h"
#include "selftest/kernels/random.h"

static double pass_over(uint64_t bytes)
{
    return (double)bytes / MEMORY_SPEED;
}

static float load(uint64_t numbers, uint64_t i, uint64_t size)
{
    return size == 2 ? (float)((const _Float16 *)numbers)[i] : ((const float *)numbers)[i];
}

static void store(uint64_t numbers, uint64_t i, uint64_t size, float value)
{
    if (size == 2)
        ((_Float16 *)numbers)[i] = (_Float16)value;
    else
        ((float *)numbers)[i] = value;
}

static void count_wrong(uint64_t address, uint64_t position)
{
    struct tally *found = (struct tally *)address;

    found->wrong++;
    found->first = position < found->first ? position : found->first;
}

void mock_multiply(void *c, const void *a, const void *b, uint64_t n, uint64_t size)
{
    float *right = calloc(n * n + n, sizeof *right), *sums = right + n * n;

    for (uint64_t i = 0; i < n * n; i++)
        right[i] = load((uint64_t)b, i, size);
    for (uint64_t row = 0; row < n; row++) {
        memset(sums, 0, n * sizeof *sums);
        for (uint64_t k = 0; k < n; k++) {
            float left = load((uint64_t)a, row * n + k, size);

            for (uint64_t column = 0; column < n; column++)
                sums[column] += left * right[k * n + column];
        }
        for (uint64_t column = 0; column < n; column++)
            store((uint64_t)c, row * n + column, size, sums[column]);
    }
    free(right);
}

static double nothing(const uint64_t *)
{
    return 0;
}

static double fill(const uint64_t *at)
{
    uint64_t *words = (uint64_t *)at[0], count = at[1], seed = at[2], mask = at[3], flip = at[4];

    for (uint64_t i = 0; i < count; i++)
        words[i] = (random_word(seed, i) & mask) ^ flip;
    return pass_over(8 * count);
}

static double check(const uint64_t *at)
{
    uint64_t *words = (uint64_t *)at[1], count = at[2], seed = at[3], mask = at[4], flip = at[5];

    for (uint64_t i = 0; i < count; i++)
        if (words[i] != ((random_word(seed, i) & mask) ^ flip))
            count_wrong(at[0], i);
    return pass_over(8 * count);
}

static double copy(const uint64_t *at)
{
    memcpy((void *)at[0], (void *)at[1], 16 * at[2]);
    return pass_over(32 * at[2]);
}

static double checksum(const uint64_t *at)
{
    for (uint64_t i = 0; i < at[2]; i++)
        *(uint64_t *)at[0] += random_word(((uint64_t *)at[1])[i], i);
    return 0;
}

static double fill_numbers(const uint64_t *at)
{
    for (uint64_t i = 0; i < at[1]; i++)
        store(at[0], i, at[2], (float)random_whole(at[3], i, at[4]) / (float)at[5]);
    return 0;
}

static double check_sums(const uint64_t *at)
{
    for (uint64_t i = 0; i < at[2]; i++) {
        int32_t sum = 0;

        for (uint64_t rank = 0; rank < at[4]; rank++)
            sum += random_whole(at[3] + rank, i, SUMMAND_RANGE);
        if (load(at[1], i, sizeof(float)) != (float)sum)
            count_wrong(at[0], i);
    }
    return 0;
}

static double weigh(const uint64_t *at)
{
    uint64_t *sums = (uint64_t *)at[0], *weights = (uint64_t *)at[2], n = at[3];

    for (uint64_t i = 0; i < n * n; i++) {
        float number = load(at[1], i, at[4]);
        int32_t whole = (int32_t)number;

        sums[i / n] +=
            (float)whole == number ? (uint64_t)whole * weights[i % n] : random_word(1, i);
    }
    return 0;
}

static double multiply(const uint64_t *at, uint64_t size, double speed)
{
    mock_multiply((void *)at[0], (void *)at[1], (void *)at[2], at[3], size);
    return (double)(2 * at[3] * at[3] * at[3]) / speed;
}

static double multiply_single(const uint64_t *at)
{
    return multiply(at, 4, 35e12);
}

static double multiply_half(const uint64_t *at)
{
    return multiply(at, 2, 200e12);
}

#define KERNEL(name, count) {#name, name, count}
const struct mock_kernel mock_kernels[] = {
    KERNEL(nothing, 0),
    KERNEL(fill, 5),
    KERNEL(check, 6),
    KERNEL(copy, 3),
    KERNEL(checksum, 3),
    KERNEL(fill_numbers, 6),
    KERNEL(check_sums, 5),
    KERNEL(weigh, 5),
    KERNEL(multiply_half, 4),
    KERNEL(multiply_single, 4),
    {},
};
