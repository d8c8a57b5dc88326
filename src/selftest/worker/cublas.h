/* cuBLAS, where the machine or the image has it. */
#pragma once

#include "selftest/worker/product.h"

/* A handle for the GPU in use; null if there is no cuBLAS. One that fails is the GPU's fault. */
void *cublas_open(struct gpu *gpu);
/* Takes null too. */
void cublas_close(void *handle);
void cublas_multiply(struct product *product);
/* "cuBLAS 12.4.5" */
const char *cublas_title();
