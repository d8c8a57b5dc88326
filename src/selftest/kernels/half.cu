/* c = a * b in fp16 on the tensor cores, with sums in fp32. The matrices are as in single.cu. */
#include "kernel.h"

constexpr unsigned DEPTH = 32; /* of the strips of a and b that a block holds at a time */
constexpr unsigned SIDE = 16;  /* of the squares that the tensor cores take */
constexpr unsigned SKEW = 16;  /* spreads a column over the banks; rows must start on 32 bytes */
constexpr unsigned WARPS = BLOCK_THREADS / 32;
constexpr int BY_ROWS = 0;

/* A thread's part of a square. */
typedef int factor[8];
typedef float sum[8];

/* Copies `rows` x `columns` halves into shared memory, eight at a time. */
template <unsigned rows, unsigned columns>
DEVICE void load_strip(_Float16 (&to)[rows][columns + SKEW], const _Float16 *from, uint64_t n)
{
    for (unsigned done = 0; done < rows * columns; done += BLOCK_THREADS * 8) {
        unsigned row = (done + THREAD * 8) / columns, column = THREAD * 8 % columns;

        *(float4 *)&to[row][column] = *(const float4 *)&from[row * n + column];
    }
}

/* A warp makes 4 x 2 squares. */
KERNEL multiply_half(_Float16 *__restrict c, const _Float16 *__restrict a,
                     const _Float16 *__restrict b, uint64_t n)
{
    SHARED _Float16 left[TILE][DEPTH + SKEW], right[DEPTH][TILE + SKEW];
    SHARED float square[WARPS][SIDE * SIDE];
    unsigned tiles = unsigned(n) / TILE, top = BLOCK / tiles * TILE, side = BLOCK % tiles * TILE;
    unsigned warp = THREAD / 32, row = warp / 4 * 4 * SIDE, column = warp % 4 * 2 * SIDE;
    sum sums[4][2] = {};

    for (unsigned start = 0; start < n; start += DEPTH) {
        __syncthreads();
        load_strip<TILE, DEPTH>(left, a + top * n + start, n);
        load_strip<DEPTH, TILE>(right, b + start * n + side, n);
        __syncthreads();
        for (unsigned k = 0; k < DEPTH; k += SIDE) {
            factor of_a, of_b[2];

            for (unsigned j = 0; j < 2; j++)
                __hmma_m16n16k16_ld_b(of_b[j], (int *)&right[k][column + j * SIDE], TILE + SKEW,
                                      BY_ROWS);
            for (unsigned i = 0; i < 4; i++) {
                __hmma_m16n16k16_ld_a(of_a, (int *)&left[row + i * SIDE][k], DEPTH + SKEW, BY_ROWS);
                for (unsigned j = 0; j < 2; j++)
                    __hmma_m16n16k16_mma_f32f32(sums[i][j], of_a, of_b[j], sums[i][j], BY_ROWS, 0);
            }
        }
    }

    /* Which thread holds which sum is not specified, so they pass through shared memory. */
    c += (top + row) * n + side + column;
#pragma unroll
    for (unsigned i = 0; i < 8; i++) {
        __hmma_m16n16k16_st_c_f32(square[warp], sums[i / 2][i % 2], SIDE, BY_ROWS);
        __syncthreads();
#pragma unroll 1
        for (unsigned k = THREAD % 32; k < SIDE * SIDE; k += 32)
            c[(i / 2 * SIDE + k / SIDE) * n + i % 2 * SIDE + k % SIDE] = _Float16(square[warp][k]);
        __syncthreads();
    }
}
