#pragma once

#include <time.h>

/* Seconds since some fixed moment; the clock never steps. */
static inline double clock_now()
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
