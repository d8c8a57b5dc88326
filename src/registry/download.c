/* Each connection claims the next part of the blob, a few chunks long, and puts its chunks in their
 * places in a ring, from which the reader takes them in order. A part counts against the budget
 * until it has been read, which bounds the memory however the connections race. More parts are
 * allowed whenever the reader has had to wait, so a fast link uses few connections. */
#include "registry/download.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "stream/threads.h"

constexpr int PART_CHUNKS = 8;
constexpr int MAX_CONNECTIONS = 12;
constexpr int MAX_PARTS = 16;
constexpr int PATIENCE_MILLISECONDS = 4;
constexpr int RING_SIZE = (MAX_PARTS + 1) * PART_CHUNKS;

static struct budget parts_in_flight = BUDGET_INITIALIZER;

struct download {
    struct stream stream;
    struct registry *registry;
    struct transfer *transfer;
    char *path;
    struct share share;
    unsigned most_parts;
    pthread_t threads[MAX_CONNECTIONS];
    unsigned thread_count;
    atomic_bool stopped;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t arrived, changed;
    enum {
        RANGES_UNTRIED,
        RANGES_WORK,
        RANGES_IGNORED
    } ranges;
    uint64_t claimed, read; /* in bytes */
    struct {
        struct chunk *chunk;
        bool ends_part;
    } ring[RING_SIZE];
    struct error error; /* its code is 0 until something fails */
};

struct part {
    struct download *download;
    uint64_t next, end;
    struct chunk *filling;
    bool answered;     /* this try's body has begun */
    uint64_t position; /* of this try's body in the blob */
};

/* Parts shrink toward the end, so that all connections finish together, and little is left to
 * unpack when they do. */
static bool claim_part(struct download *download, struct part *part)
{
    uint64_t size = download->transfer->blob.size;

    pthread_mutex_lock(&download->lock);
    bool wanted = download->claimed < size;
    pthread_mutex_unlock(&download->lock);
    if (!wanted || !share_take(&download->share))
        return false;

    pthread_mutex_lock(&download->lock);
    uint64_t chunks = 1 + (size - download->claimed) / CHUNK_SIZE / (2 * download->thread_count);
    *part = (struct part){download, download->claimed, size};
    if (download->ranges != RANGES_IGNORED && download->thread_count > 1)
        part->end = smaller(size, part->next + smaller(chunks, PART_CHUNKS) * CHUNK_SIZE);
    download->claimed = part->end;
    pthread_mutex_unlock(&download->lock);
    if (part->next == part->end)
        share_give(&download->share);
    return part->next < part->end;
}

/* A server that ignores Range sends everything, so the newest part then takes all that is left. */
static void note_answer(struct part *part, const struct http_response *response)
{
    struct download *download = part->download;

    part->answered = true;
    part->position = response->status == 206 ? response->range_start : 0;
    pthread_mutex_lock(&download->lock);
    if (response->status != 206) {
        download->ranges = RANGES_IGNORED;
        if (download->claimed == part->end)
            download->claimed = part->end = download->transfer->blob.size;
    } else if (download->ranges == RANGES_UNTRIED) {
        download->ranges = RANGES_WORK;
    }
    pthread_mutex_unlock(&download->lock);
    pthread_cond_broadcast(&download->changed);
}

static void deliver(struct part *part)
{
    struct download *download = part->download;
    uint64_t index = (part->next - 1) / CHUNK_SIZE;

    pthread_mutex_lock(&download->lock);
    while (!download->stopped && index - download->read / CHUNK_SIZE >=
                                     (download->ranges == RANGES_IGNORED ? PART_CHUNKS : RING_SIZE))
        pthread_cond_wait(&download->changed, &download->lock);
    if (!download->stopped) {
        download->ring[index % RING_SIZE].chunk = take_pointer(part->filling);
        download->ring[index % RING_SIZE].ends_part = part->next == part->end;
    }
    pthread_mutex_unlock(&download->lock);
    pthread_cond_signal(&download->arrived);
}

static bool receive(void *context, const struct http_response *response, const uint8_t *data,
                    size_t size)
{
    struct part *part = context;

    if (!part->answered)
        note_answer(part, response);
    while (size > 0) {
        if (part->position > part->next || part->next == part->end || part->download->stopped)
            return false;

        size_t taken = smaller(size, part->next - part->position); /* what we have already */
        if (taken == 0) {
            if (!part->filling)
                part->filling = chunk_new();
            taken = chunk_add(part->filling, data, smaller(size, part->end - part->next));
            part->next += taken;
            part->download->transfer->received += taken;
            if (part->filling->size == CHUNK_SIZE || part->next == part->end)
                deliver(part);
        }
        part->position += taken;
        data += taken;
        size -= taken;
    }
    return true;
}

static int fetch_part(struct part *part, struct attempts *attempts, struct error *err)
{
    struct download *download = part->download;
    AUTO(http_response) response = {};
    char range[48];
    struct http_request request = {
        .cancelled = {&download->stopped, download->transfer->cancelled},
        .sink = receive,
        .context = part,
    };

    for (;;) {
        uint64_t start = part->next;

        snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, start, part->end - 1);
        request.range = start > 0 || part->end < download->transfer->blob.size ? range : nullptr;
        part->answered = false;

        int tried =
            registry_try(download->registry, download->path, request, attempts, &response, err);
        if (part->next > start)
            attempts->failures = 0;
        if (part->next == part->end)
            return 0;
        if (http_is_cancelled(&request))
            return fail(err, ECANCELED, "cancelled");
        /* A server may cap a range, so an answer that got somewhere is asked to go on. */
        if (tried == 0 && part->next > start)
            continue;
        if (tried == 0 || response.status == 416)
            return fail(err, EBADMSG, "%s sent less of it than the manifest says",
                        download->registry->name);
        if (!registry_should_retry(download->registry, &request, &response, attempts, err))
            return http_is_cancelled(&request) ? fail(err, ECANCELED, "cancelled") : -1;
    }
}

/* `error` may be null. */
static void stop(struct download *download, const struct error *error)
{
    pthread_mutex_lock(&download->lock);
    if (error && !download->stopped)
        download->error = *error;
    download->stopped = true;
    pthread_mutex_unlock(&download->lock);
    pthread_cond_broadcast(&download->changed);
    pthread_cond_signal(&download->arrived);
    share_close(&download->share);
}

static void *work(void *argument)
{
    struct download *download = argument;
    AUTO(attempts) attempts = {};
    struct error error;

    for (struct part part; claim_part(download, &part); chunk_release(part.filling))
        if (fetch_part(&part, &attempts, &error) < 0)
            stop(download, &error);
    return nullptr;
}

static int read_download(struct stream *stream, struct chunk **chunk, struct error *err)
{
    struct download *download = (struct download *)stream;
    size_t slot = download->read / CHUNK_SIZE % RING_SIZE;

    if (download->read == download->transfer->blob.size)
        return 0;
    pthread_mutex_lock(&download->lock);
    while (!download->ring[slot].chunk && !download->stopped)
        if (!wait_at_most(&download->arrived, &download->lock, PATIENCE_MILLISECONDS))
            share_widen(&download->share, download->most_parts);

    bool failed = !download->ring[slot].chunk || download->stopped;
    bool ends_part = download->ring[slot].ends_part;
    if (!failed) {
        *chunk = take_pointer(download->ring[slot].chunk);
        download->read += (*chunk)->size;
    }
    pthread_mutex_unlock(&download->lock);
    pthread_cond_broadcast(&download->changed);
    if (failed)
        return *err = download->error, -1;
    if (ends_part)
        share_give(&download->share);
    return 1;
}

static void close_download(struct stream *stream)
{
    struct download *download = (struct download *)stream;

    /* After the last byte, the connections end by themselves, and can be used again. */
    if (download->read < download->transfer->blob.size)
        stop(download, nullptr);
    for (unsigned i = 0; i < download->thread_count; i++)
        pthread_join(download->threads[i], nullptr);
    for (size_t i = 0; i < RING_SIZE; i++)
        chunk_release(download->ring[i].chunk);
    free(download->path);
    free(download);
}

/* All connections but the first wait to hear whether the server takes ranges. */
static void *join_in(void *argument)
{
    struct download *download = argument;

    pthread_mutex_lock(&download->lock);
    while (download->ranges == RANGES_UNTRIED && !download->stopped)
        pthread_cond_wait(&download->changed, &download->lock);
    pthread_mutex_unlock(&download->lock);
    return work(download);
}

struct stream *stream_from_registry(struct registry *registry, struct transfer *transfer)
{
    struct download *download = xmalloc(sizeof *download);
    bool roomy = idle_cores() >= 8;
    uint64_t useful = 1 + transfer->blob.size / (PART_CHUNKS * CHUNK_SIZE);

    *download = (struct download){
        .stream = {read_download, close_download},
        .registry = registry,
        .transfer = transfer,
        .path = xasprintf("blobs/" DIGEST_PREFIX "%s", transfer->blob.digest.hex),
        .share = {&parts_in_flight, roomy ? 6 : 2},
        .most_parts = roomy ? MAX_PARTS : 10,
        .thread_count = (unsigned)smaller(useful, roomy ? MAX_CONNECTIONS : 8),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .arrived = PTHREAD_COND_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    for (unsigned i = 0; i < download->thread_count; i++)
        download->threads[i] = thread_start("download", i == 0 ? work : join_in, download);
    return &download->stream;
}
