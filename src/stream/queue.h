/* Chunks on their way from one thread to another. */
#pragma once

#include <pthread.h>

#include "stream/stream.h"

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct chunk **ring;
    size_t depth, first, count;
    bool finished, failed, abandoned;
    struct error error;
};

void queue_init(struct queue *queue, size_t depth);
void queue_clear(struct queue *queue);

/* For the producer. A push takes the reference, waits for room, and returns false if the consumer
 * has gone. `error` is null for a good end. */
bool queue_push(struct queue *queue, struct chunk *chunk);
void queue_finish(struct queue *queue, const struct error *error);

/* For the consumer. A pop answers as a stream's read() does. */
int queue_pop(struct queue *queue, struct chunk **chunk, struct error *err);
void queue_abandon(struct queue *queue);

/* Reads `source` in a thread of its own, up to `depth` chunks ahead. */
struct stream *stream_in_thread(struct stream *source, size_t depth);
