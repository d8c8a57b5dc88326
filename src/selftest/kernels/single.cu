/* c = a * b in fp32, for square matrices by rows whose side is a multiple of TILE. */
#include "kernel.h"

constexpr unsigned DEPTH = 8; /* of the strips of a and b that a block holds at a time */
constexpr unsigned HALF_TILE = TILE / 2;

/* A thread makes four squares of 4 x 4, one in each quarter of the tile. */
KERNEL multiply_single(float *__restrict c, const float *__restrict a, const float *__restrict b,
                       uint64_t n)
{
    SHARED float left[DEPTH][TILE], right[DEPTH][TILE]; /* `left` is transposed */
    unsigned tiles = unsigned(n) / TILE, top = BLOCK / tiles * TILE, side = BLOCK % tiles * TILE;
    unsigned row = THREAD / 16 * 4, column = THREAD % 16 * 4;
    float4 sums[8][2] = {};

    a += (top + THREAD / 2) * n + THREAD % 2 * 4;
    b += THREAD / 32 * n + side + THREAD % 32 * 4;
    for (unsigned start = 0; start < n; start += DEPTH) {
        float4 of_a = *(const float4 *)(a + start), of_b = *(const float4 *)(b + start * n);

        __syncthreads();
        for (unsigned i = 0; i < 4; i++)
            left[THREAD % 2 * 4 + i][THREAD / 2] = of_a[i];
        *(float4 *)&right[THREAD / 32][THREAD % 32 * 4] = of_b;
        __syncthreads();
#pragma unroll 2
        for (unsigned k = 0; k < DEPTH; k++) {
            float4 down[] = {*(float4 *)&left[k][row], *(float4 *)&left[k][row + HALF_TILE]};

            for (unsigned i = 0; i < 8; i++)
                for (unsigned j = 0; j < 2; j++)
                    sums[i][j] += down[i / 4][i % 4] * *(float4 *)&right[k][column + j * HALF_TILE];
        }
    }
    c += (top + row) * n + side + column;
    for (unsigned i = 0; i < 8; i++)
        for (unsigned j = 0; j < 2; j++)
            *(float4 *)(c + (i / 4 * HALF_TILE + i % 4) * n + j * HALF_TILE) = sums[i][j];
}
