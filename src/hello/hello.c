/* The program in the built-in image. It launches a kernel on each GPU and checks the result. It
 * needs no CUDA toolkit: the driver compiles the kernel's PTX. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

constexpr int BLOCKS = 64;
constexpr int THREADS = 256;
constexpr int COUNT = BLOCKS * THREADS;
constexpr int NO_DEVICE = 100;

/* out[i] = i * i */
static const char kernel[] = ".version 6.0\n"
                             ".target sm_30\n"
                             ".address_size 64\n"
                             ".visible .entry square(.param .u64 out) {\n"
                             "    .reg .u32 block, width, thread, i, result;\n"
                             "    .reg .u64 base, place;\n"
                             "    mov.u32 block, %ctaid.x;\n"
                             "    mov.u32 width, %ntid.x;\n"
                             "    mov.u32 thread, %tid.x;\n"
                             "    mad.lo.u32 i, block, width, thread;\n"
                             "    mul.lo.u32 result, i, i;\n"
                             "    ld.param.u64 base, [out];\n"
                             "    mad.wide.u32 place, i, 4, base;\n"
                             "    st.u32 [place], result;\n"
                             "    ret;\n"
                             "}\n";

static void *cuda;

static void *find(const char *name)
{
    void *function = dlsym(cuda, name);

    if (!function) {
        fprintf(stderr, "The driver's libcuda lacks %s.\n", name);
        exit(EXIT_FAILURE);
    }
    return function;
}

static void check(const char *name, int code)
{
    const char *text = "unknown";

    if (code == 0)
        return;
    ((int (*)(int, const char **))find("cuGetErrorString"))(code, &text);
    fprintf(stderr, "%s failed with CUDA error %d: %s.\n", name, code, text);
    exit(EXIT_FAILURE);
}

#define CALL(name, parameters, ...) check(name, ((int(*) parameters)find(name))(__VA_ARGS__))

static void compute_squares(int device, uint32_t squares[COUNT])
{
    void *context, *module, *function;
    uint64_t memory;

    CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, device);
    CALL("cuCtxSetCurrent", (void *), context);
    CALL("cuModuleLoadData", (void **, const void *), &module, kernel);
    CALL("cuModuleGetFunction", (void **, void *, const char *), &function, module, "square");
    CALL("cuMemAlloc_v2", (uint64_t *, size_t), &memory, COUNT * sizeof *squares);
    CALL("cuLaunchKernel",
         (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
          void **, void **),
         function, BLOCKS, 1, 1, THREADS, 1, 1, 0, nullptr, (void *[]){&memory}, nullptr);
    CALL("cuMemcpyDtoH_v2", (void *, uint64_t, size_t), squares, memory, COUNT * sizeof *squares);
}

static int test_gpu(int index)
{
    uint32_t squares[COUNT] = {};
    char name[256];
    int device;

    CALL("cuDeviceGet", (int *, int), &device, index);
    CALL("cuDeviceGetName", (char *, int, int), name, sizeof name, device);
    compute_squares(device, squares);
    for (uint32_t i = 0; i < COUNT; i++) {
        if (squares[i] != i * i) {
            fprintf(stderr, "GPU %d, %s, says that %u squared is %u.\n", index, name, i,
                    squares[i]);
            return EXIT_FAILURE;
        }
    }
    printf("GPU %d, %s, ran a kernel, and all %d results are right.\n", index, name, COUNT);
    return EXIT_SUCCESS;
}

int main()
{
    int count = 0, status = EXIT_SUCCESS;

    printf("Hello from a gpubox container, as process %d.\n", getpid());
    fflush(stdout);
    cuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (!cuda && access("/dev/nvidiactl", F_OK) == 0) {
        fprintf(stderr, "The driver does not load: %s.\n", dlerror());
        return EXIT_FAILURE;
    }

    int code = cuda ? ((int (*)(unsigned))find("cuInit"))(0) : NO_DEVICE;
    if (code == NO_DEVICE) {
        puts("It has no GPU, so it launched no kernel.");
        return EXIT_SUCCESS;
    }
    check("cuInit", code);
    CALL("cuDeviceGetCount", (int *), &count);
    for (int index = 0; index < count; index++)
        status |= test_gpu(index);
    return status;
}
