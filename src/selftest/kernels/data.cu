/* Kernels that make data, move it and check it. */
#include "kernel.h"

DEVICE void add_to(uint64_t *sum, uint64_t value)
{
    __nvvm_atom_add_gen_ll((long long *)sum, (long long)value);
}

DEVICE void count_wrong(tally *found, uint64_t position)
{
    add_to(&found->wrong, 1);
    __nvvm_atom_min_gen_ull((unsigned long long *)&found->first, position);
}

KERNEL nothing()
{
}

KERNEL fill(uint64_t *words, uint64_t count, uint64_t seed, uint64_t mask, uint64_t flip)
{
    FOR_MY_SHARE (i, count)
        words[i] = (random_word(seed, i) & mask) ^ flip;
}

/* `count` is even. With one word at a time, too few loads are under way to keep HBM busy. */
KERNEL check(tally *found, const uint64_t *words, uint64_t count, uint64_t seed, uint64_t mask,
             uint64_t flip)
{
    FOR_MY_SHARE (i, count / 2) {
        word2 pair = ((const word2 *)words)[i];

        for (unsigned j = 0; j < 2; j++)
            if (pair[j] != ((random_word(seed, 2 * i + j) & mask) ^ flip))
                count_wrong(found, 2 * i + j);
    }
}

KERNEL copy(float4 *__restrict to, const float4 *__restrict from, uint64_t count)
{
    FOR_MY_SHARE (i, count)
        to[i] = from[i];
}

KERNEL checksum(uint64_t *sum, const uint64_t *words, uint64_t count)
{
    uint64_t mine = 0;

    FOR_MY_SHARE (i, count)
        mine += random_word(words[i], i);
    add_to(sum, mine);
}

/* Whole numbers within `range`, each divided by `divisor`. `size` is 2 for halves, 4 for floats. */
KERNEL fill_numbers(void *numbers, uint64_t count, uint64_t size, uint64_t seed, uint64_t range,
                    uint64_t divisor)
{
    FOR_MY_SHARE (i, count) {
        float number = float(random_whole(seed, i, range)) / float(divisor);

        if (size == 2)
            ((_Float16 *)numbers)[i] = _Float16(number);
        else
            ((float *)numbers)[i] = number;
    }
}

/* Each rank has given the numbers of the seed `seed + rank`. */
KERNEL check_sums(tally *found, const float *sums, uint64_t count, uint64_t seed, uint64_t ranks)
{
    FOR_MY_SHARE (i, count) {
        int32_t sum = 0;

#pragma unroll 1
        for (uint64_t rank = 0; rank < ranks; rank++)
            sum += random_whole(seed + rank, i, SUMMAND_RANGE);
        if (sums[i] != float(sum))
            count_wrong(found, i);
    }
}

/* Adds matrix * weights to `sums`, modulo 2^64, with a block for each row. The matrix should hold
 * whole numbers; any other number spoils its row's sum. */
KERNEL weigh(uint64_t *sums, const void *matrix, const uint64_t *weights, uint64_t n, uint64_t size)
{
    uint64_t mine = 0;

#pragma unroll 1
    for (uint64_t column = THREAD; column < n; column += BLOCK_THREADS) {
        uint64_t i = BLOCK * n + column;
        float number = size == 2 ? float(((const _Float16 *)matrix)[i]) : ((const float *)matrix)[i];
        int32_t whole = __nvvm_f2i_rz(number);

        mine += float(whole) == number ? uint64_t(whole) * weights[column] : random_word(1, i);
    }
    add_to(&sums[BLOCK], mine);
}
