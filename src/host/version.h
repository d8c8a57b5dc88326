/* Dotted version numbers, of drivers, CUDA releases and GPU architectures. */
#pragma once

#include "base/text.h"

bool is_version(const char *text);
/* As strcmp(); 12 equals 12.0. */
int version_compare(const char *a, const char *b);
/* The same, by the first two parts alone. */
int version_minor_order(const char *a, const char *b);
unsigned version_major(const char *version);

/* The newest CUDA that a driver supports, such as "12.4". `exact` is false for a driver that is not
 * in our table, which supports at least that. Null if it is too old to tell. */
const char *cuda_of_driver(const char *driver, bool *exact);

/* A CUDA release as one number, 124 for 12.4, as for PTX. 0 for null or anything else. */
unsigned cuda_number(const char *version);
struct label cuda_label(unsigned cuda);
/* Null if unknown. From CUDA 11, with `any_minor`, it is the first that serves the major version.
 */
const char *first_driver_of(unsigned cuda, bool any_minor);
unsigned isa_of_cuda(unsigned cuda);
/* The first release with that PTX; 0 if it is older than our table. */
unsigned cuda_of_isa(unsigned isa);
