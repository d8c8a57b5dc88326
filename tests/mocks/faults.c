/* For LD_PRELOAD: stands between selftest's worker and CUDA, be that real or a mock, and plants a
 * fault. FAULT is "KIND PLACE [SKIPPED]":
 *
 *     KIND      wrong: one bit flips in what was written; hang: the calling thread sleeps for good,
 *               while the GPU stays idle; spin: a kernel holds a real GPU for half a minute;
 *               crash; or error: the call returns 700
 *     PLACE     up, down, within, peer, cublas, cublas-half, nccl, or a kernel's name
 *     SKIPPED   so many such calls go well first
 *
 * Small copies are spared, since they carry the checks' own findings. */
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __aarch64__
#define DLSYM_VERSION "GLIBC_2.17"
#else
#define DLSYM_VERSION "GLIBC_2.2.5"
#endif

constexpr size_t LEAST_COPY = 1 << 16;
constexpr uint64_t OFFSET = 1000; /* of the byte that goes wrong */
constexpr int ILLEGAL_ADDRESS = 700;
constexpr int TYPE_HALF = 2;

static const char spinner[] = ".version 6.0\n.target sm_50\n.address_size 64\n"
                              ".visible .entry spin() {\n"
                              "    .reg .u64 %start, %now; .reg .pred %early;\n"
                              "    mov.u64 %start, %globaltimer;\n"
                              "again:\n"
                              "    mov.u64 %now, %globaltimer; sub.u64 %now, %now, %start;\n"
                              "    setp.lt.u64 %early, %now, 30000000000; @%early bra again;\n"
                              "    ret;\n"
                              "}\n";

typedef int copy_function(uint64_t, uint64_t, size_t, void *);
static copy_function *real_up, *real_down, *real_within;
static int (*real_peer)(uint64_t, void *, uint64_t, void *, size_t, void *);
static int (*real_load)(void **, const void *);
static int (*real_function)(void **, void *, const char *);
static int (*real_launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                          unsigned, void *, uint64_t **, void *);
static int (*real_gemm)(void *, int, int, int, int, int, void *, uint64_t, int, int, uint64_t, int,
                        int, void *, uint64_t, int, int, int, int);
static int (*real_reduce)(uint64_t, uint64_t, size_t, int, int, void *, void *);
static int (*real_group_end)(), (*real_synchronize)();

static char kind[16], place[32];
static long skipped;
static void *chosen_kernel;
static uint64_t reduced; /* by the open group */

static int spin()
{
    void *module = nullptr, *kernel = nullptr;

    real_load(&module, spinner);
    real_function(&kernel, module, "spin");
    return real_launch(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
}

/* After a call at `where` that wrote to `memory`. */
static int strike(int code, const char *where, uint64_t memory)
{
    uint8_t byte;

    if (code != 0 || strcmp(where, place) != 0 || skipped-- > 0)
        return code;
    real_synchronize();
    if (strcmp(kind, "error") == 0)
        return ILLEGAL_ADDRESS;
    if (strcmp(kind, "spin") == 0)
        return spin();
    if (strcmp(kind, "crash") == 0)
        raise(SIGKILL);
    while (strcmp(kind, "hang") == 0)
        pause();
    if (strcmp(where, "down") == 0) {
        *(uint8_t *)(memory + OFFSET) ^= 1;
        return 0;
    }
    real_down((uint64_t)&byte, memory + OFFSET, 1, nullptr);
    real_synchronize();
    byte ^= 1;
    real_up(memory + OFFSET, (uint64_t)&byte, 1, nullptr);
    return real_synchronize();
}

#define COPY(name)                                                                                 \
    static int name(uint64_t to, uint64_t from, size_t size, void *stream)                         \
    {                                                                                              \
        return strike(real_##name(to, from, size, stream), size > LEAST_COPY ? #name : "", to);    \
    }

COPY(up)
COPY(down)
COPY(within)

static int peer(uint64_t to, void *there, uint64_t from, void *here, size_t size, void *stream)
{
    return strike(real_peer(to, there, from, here, size, stream), "peer", to);
}

static int function(void **kernel, void *module, const char *name)
{
    int code = real_function(kernel, module, name);

    if (strcmp(name, place) == 0)
        chosen_kernel = *kernel;
    return code;
}

static int launch(void *kernel, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e,
                  unsigned f, unsigned shared, void *stream, uint64_t **parameters, void *extra)
{
    int code = real_launch(kernel, a, b, c, d, e, f, shared, stream, parameters, extra);

    return kernel == chosen_kernel ? strike(code, place, *parameters[0]) : code;
}

static int gemm(void *handle, int turn_a, int turn_b, int m, int n, int k, void *alpha, uint64_t a,
                int type_a, int lda, uint64_t b, int type_b, int ldb, void *beta, uint64_t c,
                int type_c, int ldc, int sums, int method)
{
    return strike(real_gemm(handle, turn_a, turn_b, m, n, k, alpha, a, type_a, lda, b, type_b, ldb,
                            beta, c, type_c, ldc, sums, method),
                  type_c == TYPE_HALF ? "cublas-half" : "cublas", c);
}

static int reduce(uint64_t from, uint64_t to, size_t count, int type, int operation,
                  void *communicator, void *stream)
{
    reduced = count * sizeof(float) > OFFSET ? to : 0;
    return real_reduce(from, to, count, type, operation, communicator, stream);
}

static int group_end()
{
    return strike(real_group_end(), reduced ? "nccl" : "", reduced);
}

static const struct {
    const char *name;
    void *real, *ours;
} swaps[] = {
    {"cuMemcpyHtoDAsync_v2", &real_up, up},
    {"cuMemcpyDtoHAsync_v2", &real_down, down},
    {"cuMemcpyDtoDAsync_v2", &real_within, within},
    {"cuMemcpyPeerAsync", &real_peer, peer},
    {"cuModuleLoadData", &real_load},
    {"cuModuleGetFunction", &real_function, function},
    {"cuLaunchKernel", &real_launch, launch},
    {"cuCtxSynchronize", &real_synchronize},
    {"cublasGemmEx", &real_gemm, gemm},
    {"ncclAllReduce", &real_reduce, reduce},
    {"ncclGroupEnd", &real_group_end, group_end},
};

static void read_fault()
{
    const char *fault = getenv("FAULT");
    int length = 0;

    if (fault && sscanf(fault, "%15s %31s%n", kind, place, &length) == 2)
        skipped = strtol(fault + length, nullptr, 10);
}

/* The worker is the first to ask for each. The real dlsym must see who else called, for RTLD_NEXT.
 */
void *dlsym(void *library, const char *name)
{
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);

    /* A sanitizer asks before its strcmp works. */
    for (size_t i = 0; library && library != RTLD_NEXT && i < sizeof swaps / sizeof *swaps; i++) {
        void **address = swaps[i].real;

        if (strcmp(name, swaps[i].name) != 0 || *address || !(*address = real(library, name)))
            continue;
        read_fault();
        return swaps[i].ours ? swaps[i].ours : *address;
    }
    [[clang::musttail]] return real(library, name);
}
