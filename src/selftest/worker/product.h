/* A product of square matrices, c = a * b, on a GPU: by cuBLAS, or by our own kernels. */
#pragma once

#include "selftest/worker/gpu.h"

/* Each is the size of a number. */
enum precision {
    HALF = 2,
    SINGLE = 4
};

/* The factors are random whole numbers within `range`, divided by `divisor`. */
struct factors {
    uint64_t n;
    uint64_t seed_a, seed_b, range, divisor;
};

struct product {
    struct gpu *gpu;
    enum precision precision;
    struct factors factors;
    uint64_t a, b, c;
    void *cublas; /* a handle; null for our kernels */
};

/* Null if the GPU can multiply in that precision; else why not. */
const char *product_obstacle(const struct gpu *gpu, enum precision precision);
/* Sized for the GPU, with fractions as factors. */
struct product product_make(struct gpu *gpu, enum precision precision, bool is_plain);
void product_clear(struct product *product);
/* Starts one. It takes a struct product. */
void product_run(void *product);
double product_operations(uint64_t n);
/* Adds to the open record what made it. */
void record_product(const struct product *product);

/* Has the CPU work out a sample of `c` again. */
void product_check_sample(struct product *product);
/* Makes one more product, of whole numbers, and checks every element of it exactly. */
void product_check_whole(struct product *product);

/* From -1 to 1, and exact in that precision. */
struct factors new_fractions(uint64_t n, enum precision precision);
float factor_at(struct factors factors, uint64_t seed, uint64_t position);
/* Whether `value` is that element of the product, within rounding. */
bool is_element(struct factors factors, enum precision precision, uint64_t position, double value);
