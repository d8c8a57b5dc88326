/* Files that stay in the page cache start their container faster, and filling it is usually cheap.
 * But where a virtual machine gets its memory from the host only as it touches it, fresh pages cost
 * several times as much as all the rest of a pull. Writes that give their pages back as soon as
 * they are on the disk reuse the same few, so we time the one kind, and change to the other if need
 * be. */
#include "layer/write.h"

#include <errno.h>
#include <sys/uio.h>
#include <time.h>

#ifndef RWF_DONTCACHE
#define RWF_DONTCACHE 0x80 /* Linux 6.14; ext4 has it from 6.17 */
#endif

constexpr int UNCACHED_FROM =
    32 << 10; /* below that, starting the disk costs more than the pages */
constexpr int SAMPLE_BYTES = 16 << 20;
constexpr int SLOW_NANOSECONDS_A_BYTE = 1;

static _Atomic enum {
    CACHED,
    UNCACHED,
    CACHED_FOR_GOOD
} manner;
static _Atomic uint64_t sampled_bytes, sampled_nanoseconds;

static uint64_t thread_nanoseconds()
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void sample(size_t bytes, uint64_t nanoseconds)
{
    sampled_nanoseconds += nanoseconds;
    if (atomic_fetch_add(&sampled_bytes, bytes) + bytes < SAMPLE_BYTES)
        return;

    uint64_t total = atomic_exchange(&sampled_bytes, 0);
    if (atomic_exchange(&sampled_nanoseconds, 0) > total * SLOW_NANOSECONDS_A_BYTE && total > 0 &&
        manner == CACHED)
        manner = UNCACHED;
}

int write_piece(int fd, struct slice piece, uint64_t offset)
{
    for (size_t done = 0; done < piece.size;) {
        struct iovec rest = {piece.data + done, piece.size - done};
        bool is_large = rest.iov_len >= UNCACHED_FROM;
        bool uncached = is_large && manner == UNCACHED, timed = is_large && manner == CACHED;
        uint64_t start = timed ? thread_nanoseconds() : 0;
        ssize_t written =
            pwritev2(fd, &rest, 1, (off_t)(offset + done), uncached ? RWF_DONTCACHE : 0);

        if (written < 0 && uncached && errno == EOPNOTSUPP)
            manner = CACHED_FOR_GOOD;
        else if (written < 0 && errno != EINTR)
            return -1;
        if (written > 0 && timed)
            sample((size_t)written, thread_nanoseconds() - start);
        done += written > 0 ? (size_t)written : 0;
    }
    return 0;
}
