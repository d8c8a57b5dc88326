#include "stream/queue.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "stream/threads.h"

void queue_init(struct queue *queue, size_t depth)
{
    *queue = (struct queue){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .ring = xcalloc(depth, sizeof *queue->ring),
        .depth = depth,
    };
}

void queue_clear(struct queue *queue)
{
    for (size_t i = 0; i < queue->count; i++)
        chunk_release(queue->ring[(queue->first + i) % queue->depth]);
    free(queue->ring);
}

static void announce_and_unlock(struct queue *queue)
{
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}

bool queue_push(struct queue *queue, struct chunk *chunk)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->count == queue->depth && !queue->abandoned)
        pthread_cond_wait(&queue->changed, &queue->lock);

    bool wanted = !queue->abandoned;
    if (wanted)
        queue->ring[(queue->first + queue->count++) % queue->depth] = chunk;
    else
        chunk_release(chunk);
    announce_and_unlock(queue);
    return wanted;
}

void queue_finish(struct queue *queue, const struct error *error)
{
    pthread_mutex_lock(&queue->lock);
    queue->finished = true;
    queue->failed = error;
    if (error)
        queue->error = *error;
    announce_and_unlock(queue);
}

int queue_pop(struct queue *queue, struct chunk **chunk, struct error *err)
{
    int result = 0;

    pthread_mutex_lock(&queue->lock);
    while (queue->count == 0 && !queue->finished)
        pthread_cond_wait(&queue->changed, &queue->lock);
    if (queue->count > 0) {
        *chunk = queue->ring[queue->first];
        queue->first = (queue->first + 1) % queue->depth;
        queue->count--;
        result = 1;
    } else if (queue->failed) {
        *err = queue->error;
        result = -1;
    }
    announce_and_unlock(queue);
    return result;
}

void queue_abandon(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->abandoned = true;
    announce_and_unlock(queue);
}

struct pump {
    struct stream stream;
    struct stream *source;
    struct queue queue;
    pthread_t thread;
};

static void *run_pump(void *argument)
{
    struct pump *pump = argument;
    struct chunk *chunk;
    struct error error;
    int more;

    do
        more = pump->source->read(pump->source, &chunk, &error);
    while (more > 0 && queue_push(&pump->queue, chunk));
    queue_finish(&pump->queue, more < 0 ? &error : nullptr);
    return nullptr;
}

static int read_pump(struct stream *stream, struct chunk **chunk, struct error *err)
{
    return queue_pop(&((struct pump *)stream)->queue, chunk, err);
}

static void close_pump(struct stream *stream)
{
    struct pump *pump = (struct pump *)stream;

    queue_abandon(&pump->queue);
    pthread_join(pump->thread, nullptr);
    queue_clear(&pump->queue);
    stream_close(&pump->source);
    free(pump);
}

struct stream *stream_in_thread(struct stream *source, size_t depth)
{
    struct pump *pump = xmalloc(sizeof *pump);

    *pump = (struct pump){.stream = {read_pump, close_pump}, .source = source};
    queue_init(&pump->queue, depth);
    pump->thread = thread_start("pump", run_pump, pump);
    return &pump->stream;
}
