#include "selftest/worker/nccl.h"

#include <strings.h>

#include "base/cleanup.h"
#include "selftest/worker/library.h"
#include "selftest/worker/record.h"

constexpr int FIRST_LONG_VERSION = 20900; /* 2.9 began to have two digits for the minor */

struct nccl nccl;

#define IMPORT(name) {#name, &nccl.name}
static const struct import imports[] = {
    IMPORT(ncclGetVersion),   IMPORT(ncclGetErrorString),
    IMPORT(ncclGetUniqueId),  IMPORT(ncclGroupStart),
    IMPORT(ncclCommInitRank), IMPORT(ncclGroupEnd),
    IMPORT(ncclAllReduce),    {},
};

void nccl_load(struct gpu *gpu)
{
    const char *level = getenv("NCCL_DEBUG");
    autofree char *path = nullptr;
    struct error err;
    int version = 0;

    if (!level || strcasecmp(level, "TRACE") != 0)
        setenv("NCCL_DEBUG", "INFO", 1);

    void *library = library_find("libnccl.so.2", &path, &err);
    if (!library && err.code == ENOENT) {
        gpu_fail(gpu, ENOTSUP, "there is no libnccl.so.2; try --image with an image that has NCCL");
    } else if (!library || library_import(library, path, imports, &err) < 0) {
        gpu_fail(gpu, EIO, "%s", err.text);
    } else {
        nccl.ncclGetVersion(&version);

        int major = version >= FIRST_LONG_VERSION ? 10000 : 1000;
        record_note("NCCL %d.%d.%d is %s", version / major, version % major / 100, version % 100,
                    path);
    }
}

void nccl_check(struct gpu *gpu, const char *function, int code)
{
    if (code != 0)
        gpu_fail(gpu, EIO, "%s failed: %s", function, nccl.ncclGetErrorString(code));
}
