/* How many threads to use, and how streams share a limit. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

constexpr int MAX_CORES = 16; /* with more, SHA-256 still sets the pace, and only memory grows */

/* The cores that we may use and that were idle at the first call, or GPUBOX_THREADS. */
unsigned idle_cores();

/* The name shows in top and perf. Like running out of memory, a refused thread aborts. */
pthread_t thread_start(const char *name, void *(*run)(void *), void *argument);

/* As pthread_cond_wait(), for at most so long. Returns false if the time ran out. */
bool wait_at_most(pthread_cond_t *condition, pthread_mutex_t *lock, long milliseconds);

/* A limit on work in flight, shared by several streams. Each stream may always have one unit, so
 * none waits for ever on another. */
struct budget {
    pthread_mutex_t lock;
    pthread_cond_t freed;
    unsigned used;
};

#define BUDGET_INITIALIZER {.lock = PTHREAD_MUTEX_INITIALIZER, .freed = PTHREAD_COND_INITIALIZER}

/* What one stream has of a budget. */
struct share {
    struct budget *budget;
    unsigned limit; /* for the whole budget */
    unsigned used;
    bool closed;
};

/* Waits for a unit. Returns false once the share is closed. */
bool share_take(struct share *share);
void share_give(struct share *share);
/* Raises its limit by one, up to `most`. */
void share_widen(struct share *share, unsigned most);
/* Gives back all that it has, and turns away whoever waits. */
void share_close(struct share *share);
