/* A cuBLAS 12.3.4 for the mock of libcuda. MOCK_CUBLAS is what cublasCreate returns. */
#include "cuda.h"

constexpr int TYPE_HALF = 2;

int cublasGetProperty(int which, int *value)
{
    *value = which == 0 ? 12 : which + 2;
    return 0;
}

int cublasCreate_v2(const void **handle)
{
    *handle = "a handle";
    return (int)setting("MOCK_CUBLAS", 0);
}

int cublasDestroy_v2()
{
    return 0;
}

/* By columns, c = a * b is c = b * a by rows. */
int cublasGemmEx(void *, int, int, int n, int, int, const void *, const void *a, int type, int,
                 const void *b, int, int, const void *, void *c)
{
    mock_multiply(c, b, a, (uint64_t)n, type == TYPE_HALF ? 2 : 4);
    mock_spend(nullptr, ENGINE_COMPUTE, 2.0 * n * n * n / (type == TYPE_HALF ? 750e12 : 51e12));
    return 0;
}
