/* Random data as a function of a seed and a position, so that either the CPU or a GPU can check
 * what the other one wrote without holding a copy. Both C and CUDA include this. */
#pragma once

#include <stdint.h>

#ifdef __CUDA__
#define ON_BOTH static inline __attribute__((device))
#else
#define ON_BOTH static inline
#endif

constexpr unsigned BLOCK_THREADS = 256; /* of every kernel */
constexpr unsigned TILE = 128;          /* a block makes so many rows and columns of a product */
constexpr uint64_t SUMMAND_RANGE = 255; /* so that floats hold the sum of 65,536 ranks exactly */

/* What a check found. */
struct tally {
    uint64_t wrong;
    uint64_t first; /* the lowest position that is wrong */
};

/* SplitMix64. */
ON_BOTH uint64_t random_word(uint64_t seed, uint64_t position)
{
    uint64_t word = seed + position * 0x9e3779b97f4a7c15;

    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

/* A whole number from -range to range. */
ON_BOTH int32_t random_whole(uint64_t seed, uint64_t position, uint64_t range)
{
    return (int32_t)((random_word(seed, position) >> 32) * (2 * range + 1) >> 32) - (int32_t)range;
}
