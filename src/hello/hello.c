/* The program in the built-in image. On each GPU it runs the first kernel of `gpubox selftest`. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "selftest/worker/pattern.h"

static int greet_gpu(int ordinal)
{
    struct gpu gpu;

    gpu_open(&gpu, ordinal);
    gpu_use(&gpu);

    uint64_t count = try_kernel(&gpu);
    if (gpu.fault.code) {
        fprintf(stderr, "GPU %d, %s: %s.\n", ordinal, gpu.name, gpu.fault.text);
        return EXIT_FAILURE;
    }
    printf("GPU %d, %s, ran a kernel, and all %" PRIu64 " results are right.\n", ordinal, gpu.name,
           count);
    return EXIT_SUCCESS;
}

int main()
{
    int status = EXIT_SUCCESS;
    struct error err;

    printf("Hello from a gpubox container, as process %d.\n", getpid());
    fflush(stdout);
    if (cuda_start("libcuda.so.1", &err) < 0) {
        if (err.code == ENODEV || (err.code == ENOENT && access("/dev/nvidiactl", F_OK) < 0))
            return puts("It has no GPU, so it launched no kernel.") < 0;
        fprintf(stderr, "It cannot use the GPU: %s.\n", err.text);
        return EXIT_FAILURE;
    }
    for (int ordinal = 0; ordinal < cuda.device_count; ordinal++)
        status |= greet_gpu(ordinal);
    return status;
}
