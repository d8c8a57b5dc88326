/* What the kernels would take from the CUDA toolkit's headers, in Clang's own terms.
 *
 * Every parameter has 64 bits, and the first one is where the kernel writes. */
#pragma once

#include "random.h"

#define KERNEL extern "C" __attribute__((global, launch_bounds(BLOCK_THREADS))) void
#define DEVICE static inline __attribute__((device))
#define SHARED __attribute__((shared, aligned(32)))

#define THREAD unsigned(__nvvm_read_ptx_sreg_tid_x())
#define BLOCK unsigned(__nvvm_read_ptx_sreg_ctaid_x())
#define BLOCKS unsigned(__nvvm_read_ptx_sreg_nctaid_x())

/* Shares the positions below `count` among all threads. */
#define FOR_MY_SHARE(i, count)                                                                     \
    for (uint64_t i = uint64_t(BLOCK) * BLOCK_THREADS + THREAD; i < (count);                       \
         i += uint64_t(BLOCKS) * BLOCK_THREADS)

/* The most that a thread loads at once. */
typedef float float4 __attribute__((ext_vector_type(4)));
typedef uint64_t word2 __attribute__((ext_vector_type(2)));
