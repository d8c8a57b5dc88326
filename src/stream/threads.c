#include "stream/threads.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "stream/stream.h"

static unsigned cores;

/* The number at `index` in a small file of numbers, or `fallback`. */
static uint64_t read_field(const char *path, size_t index, uint64_t fallback)
{
    AUTO(buffer) text = {};
    AUTO(strlist) fields = {};
    struct error ignored;
    uint64_t value;

    if (file_read(AT_FDCWD, path, 256, &text, &ignored) == 0)
        strlist_split(&fields, text.data, " /\n");
    return index < fields.count && parse_number(fields.items[index], UINT32_MAX, &value) ? value
                                                                                         : fallback;
}

static void count_cores()
{
    const char *chosen = getenv("GPUBOX_THREADS");
    uint64_t online = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN), count = online;
    cpu_set_t allowed;

    if (chosen && parse_number(chosen, UINT16_MAX, &count) && count > 0) {
        cores = (unsigned)smaller(count, MAX_CORES);
        return;
    }
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = (uint64_t)CPU_COUNT(&allowed);

    uint64_t quota = read_field("/sys/fs/cgroup/cpu.max", 0, 0);
    uint64_t period = read_field("/sys/fs/cgroup/cpu.max", 1, 0);
    if (quota && period)
        count = smaller(count, (quota + period - 1) / period);

    /* On a busy machine the scheduler still gives us a fair part, so keep at least half. */
    uint64_t running = smaller(read_field("/proc/loadavg", 3, 1), online);
    uint64_t idle = smaller(count, online - running + 1), half = (count + 1) / 2;
    cores = (unsigned)smaller(idle > half ? idle : half, MAX_CORES);
}

unsigned idle_cores()
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, count_cores);
    return cores;
}

pthread_t thread_start(const char *name, void *(*run)(void *), void *argument)
{
    pthread_t thread;

    if ((errno = pthread_create(&thread, nullptr, run, argument)) != 0) {
        perror("gpubox: cannot start a thread (GPUBOX_THREADS=1 needs the fewest)");
        abort();
    }
    pthread_setname_np(thread, name);
    return thread;
}

bool wait_at_most(pthread_cond_t *condition, pthread_mutex_t *lock, long milliseconds)
{
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += milliseconds * 1000000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    return pthread_cond_timedwait(condition, lock, &until) == 0;
}

bool share_take(struct share *share)
{
    struct budget *budget = share->budget;

    pthread_mutex_lock(&budget->lock);
    while (share->used > 0 && budget->used >= share->limit)
        pthread_cond_wait(&budget->freed, &budget->lock);

    bool granted = !share->closed;
    share->used += granted;
    budget->used += granted;
    pthread_mutex_unlock(&budget->lock);
    return granted;
}

void share_widen(struct share *share, unsigned most)
{
    pthread_mutex_lock(&share->budget->lock);
    share->limit += share->limit < most;
    pthread_cond_broadcast(&share->budget->freed);
    pthread_mutex_unlock(&share->budget->lock);
}

static void give_back(struct share *share, bool closing)
{
    struct budget *budget = share->budget;

    pthread_mutex_lock(&budget->lock);
    share->closed |= closing;

    unsigned count = share->closed ? share->used : 1;
    share->used -= count;
    budget->used -= count;
    pthread_cond_broadcast(&budget->freed);
    pthread_mutex_unlock(&budget->lock);
}

void share_give(struct share *share)
{
    give_back(share, false);
}

void share_close(struct share *share)
{
    give_back(share, true);
}
