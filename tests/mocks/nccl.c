/* An NCCL 2.21.5 for the mock of libcuda. Its ranks meet in a file in $HOME. MOCK_VIA is the
 * transport that it logs, and MOCK_NCCL_WARNING makes it fail to start with that warning. */
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda.h"

constexpr int MOST_RANKS = 8;
constexpr int MOST_COUNT = 16 << 20;
constexpr int SYSTEM_ERROR = 2;

struct id {
    char path[128];
};

static struct {
    atomic_int arrivals;
    float inputs[MOST_RANKS][MOST_COUNT];
} *shared;

static float *outputs[MOST_RANKS]; /* of the open group */
static int rank_count, waiting, expected;
static size_t count;

int ncclGetVersion(int *version)
{
    *version = 22105;
    return 0;
}

const char *ncclGetErrorString()
{
    return "unhandled system error";
}

int ncclGetUniqueId(struct id *id)
{
    snprintf(id->path, sizeof id->path, "%s/nccl-XXXXXX", getenv("HOME"));

    int fd = mkstemp(id->path);
    return ftruncate(fd, sizeof *shared) < 0 || close(fd) < 0 ? SYSTEM_ERROR : 0;
}

int ncclCommInitRank(intptr_t *communicator, int ranks, struct id id, int rank)
{
    const char *via = getenv("MOCK_VIA"), *host = getenv("NCCL_HOSTID");
    int fd = open(id.path, O_RDWR | O_CLOEXEC);

    if (getenv("MOCK_NCCL_WARNING")) {
        printf("\nmock:1:1 [0] init.cc:1 NCCL WARN %s\n", getenv("MOCK_NCCL_WARNING"));
        return SYSTEM_ERROR;
    }
    if (ranks > 1 && getenv("NCCL_DEBUG"))
        printf("mock:1:1 [0] NCCL INFO Channel 00/0 : %d[0] -> %d[1] via %s\n", rank,
               (rank + 1) % ranks,
               via    ? via
               : host ? "NET/Socket/0"
                      : "P2P/CUMEM/read");
    shared = mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    rank_count = ranks;
    *communicator = rank;
    return shared == MAP_FAILED || close(fd) < 0 ? SYSTEM_ERROR : 0;
}

int ncclGroupStart()
{
    return waiting = 0;
}

int ncclAllReduce(const float *input, float *output, size_t length, int, int, intptr_t rank)
{
    memcpy(shared->inputs[rank], input, length * sizeof *input);
    outputs[waiting++] = output;
    count = length;
    return 0;
}

static void wait_for_all()
{
    expected += rank_count;
    shared->arrivals += waiting;
    while (shared->arrivals < expected)
        sched_yield();
}

int ncclGroupEnd()
{
    if (waiting == 0)
        return 0;
    wait_for_all();
    for (size_t i = 0; i < count; i++) {
        float sum = 0;

        for (int rank = 0; rank < rank_count; rank++)
            sum += shared->inputs[rank][i];
        for (int member = 0; member < waiting; member++)
            outputs[member][i] = sum;
    }
    wait_for_all();
    mock_spend(nullptr, ENGINE_UP, 1e-5 + (double)(count * sizeof(float)) / 40e9);
    return 0;
}
