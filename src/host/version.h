/* Dotted version numbers, of drivers, CUDA releases and GPU architectures. */
#pragma once

#include <stdbool.h>

bool is_version(const char *text);
/* As strcmp(); 12 equals 12.0. */
int version_compare(const char *a, const char *b);
unsigned version_major(const char *version);

/* The newest CUDA that a driver supports, such as "12.4". `exact` is false for a driver that is not
 * in our table, which supports at least that. NULL if it is too old to tell. */
const char *cuda_of_driver(const char *driver, bool *exact);
