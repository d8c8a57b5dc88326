/* The worker's arguments, each NAME=VALUE. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct settings {
    const char *parts;          /* with spaces between */
    const char *cuda, *nvml;    /* the libraries */
    const char *numbers;        /* by which the user knows each GPU that CUDA should see; or "" */
    uint64_t first, count;      /* the GPUs to test, going round; a count of 0 is all */
    uint64_t share;             /* 1 to test a GPU that is in use */
    uint64_t plain;             /* 1 to leave cuBLAS and BLAS alone */
    uint64_t memory;            /* the most bytes of a GPU that a test may take, or 0 */
    uint64_t burn;              /* milliseconds */
    uint64_t least, most;       /* bytes to all-reduce */
    uint64_t factor, rounds;    /* between those sizes, and of each */
    uint64_t rank, ranks, port; /* rank 0 listens on that port of `master` */
    const char *master;
};

int settings_read(char **words, struct settings *settings, struct error *err);
