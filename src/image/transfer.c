#include "image/transfer.h"

#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "layer/layer.h"
#include "stream/threads.h"

constexpr int LAYERS_AT_ONCE = 4;
constexpr int TICK_MILLISECONDS = 100;

struct batch {
    struct transfer *transfers;
    size_t count;
    transfer_function *move;
    void *context;
    atomic_bool cancelled;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t worker_ended;
    unsigned workers;
    struct error error; /* its code is 0 until something fails */
};

/* The largest goes first, since it sets the time. */
static struct transfer *take_transfer(struct batch *batch)
{
    struct transfer *largest = nullptr;

    pthread_mutex_lock(&batch->lock);
    for (size_t i = 0; i < batch->count && !batch->cancelled; i++) {
        struct transfer *transfer = &batch->transfers[i];
        if (transfer->state == TRANSFER_QUEUED &&
            (!largest || transfer->blob.size > largest->blob.size))
            largest = transfer;
    }
    if (largest) {
        largest->state = TRANSFER_WAITING;
        largest->cancelled = &batch->cancelled;
    }
    pthread_mutex_unlock(&batch->lock);
    return largest;
}

static void *work(void *argument)
{
    struct batch *batch = argument;
    struct error error;

    for (struct transfer *transfer; (transfer = take_transfer(batch));) {
        if (batch->move(batch->context, transfer, &error) == 0)
            continue;
        pthread_mutex_lock(&batch->lock);
        if (!batch->error.code || batch->error.code == ECANCELED) {
            batch->cancelled = true;
            batch->error = error;
            error_prefix(&batch->error, "layer %.12s", transfer->blob.digest.hex);
        }
        pthread_mutex_unlock(&batch->lock);
    }
    pthread_mutex_lock(&batch->lock);
    batch->workers--;
    pthread_cond_signal(&batch->worker_ended);
    pthread_mutex_unlock(&batch->lock);
    return nullptr;
}

static void run_workers(struct batch *batch, progress_function *progress)
{
    pthread_t threads[LAYERS_AT_ONCE];

    batch->workers = LAYERS_AT_ONCE;
    for (size_t i = 0; i < LAYERS_AT_ONCE; i++)
        threads[i] = thread_start("layer", work, batch);
    for (bool ended = false; !ended;) {
        pthread_mutex_lock(&batch->lock);
        if (batch->workers > 0)
            wait_at_most(&batch->worker_ended, &batch->lock, TICK_MILLISECONDS);
        ended = batch->workers == 0;
        pthread_mutex_unlock(&batch->lock);
        if (progress)
            progress(batch->transfers, batch->count, ended);
    }
    for (size_t i = 0; i < LAYERS_AT_ONCE; i++)
        pthread_join(threads[i], nullptr);
}

int transfers_run(struct transfer *transfers, size_t count, transfer_function *move, void *context,
                  progress_function *progress, struct error *err)
{
    struct batch batch = {
        transfers,
        count,
        move,
        context,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .worker_ended = PTHREAD_COND_INITIALIZER,
    };

    run_workers(&batch, progress);
    return batch.error.code ? (*err = batch.error, -1) : 0;
}

struct fetching {
    const struct store *store;
    struct blob_source *source;
    struct transfer *transfers;
    size_t count;
    pthread_mutex_t lock; /* for `held` */
    struct held_layers *held;
};

static int fetch_layer(void *context, struct transfer *transfer, struct error *err)
{
    struct fetching *batch = context;
    struct digest key = transfer->blob.digest;
    AUTO(draft) draft = {};
    int layer;
    int missing =
        item_hold_or_begin(batch->store, LAYERS, key.hex, transfer->cancelled, &layer, &draft, err);

    if (missing > 0) {
        transfer->state = TRANSFER_RUNNING;

        struct stream *blob = batch->source->open_layer(batch->source, transfer, err);
        if (blob)
            layer = layer_import(&draft, blob, transfer->blob.size, &key, transfer->cancelled, err);
    }
    if (layer < 0)
        return -1;
    pthread_mutex_lock(&batch->lock);
    *array_append(batch->held->fds, batch->held->count) = layer;
    if (missing)
        strlist_add(&batch->held->added, key.hex);
    pthread_mutex_unlock(&batch->lock);
    transfer->state = missing ? TRANSFER_DONE : TRANSFER_PRESENT;
    return 0;
}

/* Lists each layer once, holds those that the store has, and returns the size of the others. */
static uint64_t plan(struct fetching *batch, const struct manifest *manifest)
{
    AUTO(strlist) seen = {};
    uint64_t missing = 0;

    for (size_t i = 0; i < manifest->layer_count; i++) {
        const struct descriptor *blob = &manifest->layers[i];
        if (strlist_contains(&seen, blob->digest.hex))
            continue;
        strlist_add(&seen, blob->digest.hex);

        int layer = item_hold(batch->store, LAYERS, blob->digest.hex);
        *array_append(batch->transfers, batch->count) =
            (struct transfer){*blob, layer < 0 ? TRANSFER_QUEUED : TRANSFER_PRESENT};
        if (layer >= 0)
            *array_append(batch->held->fds, batch->held->count) = layer;
        else if (!draft_is_under_way(batch->store, blob->digest.hex))
            missing += blob->size;
    }
    return missing;
}

/* A layer is seldom smaller unpacked than packed. */
static int check_space(const struct store *store, uint64_t needed, struct error *err)
{
    struct statvfs fs;

    if (fstatvfs(store->dir, &fs) < 0 || fs.f_blocks == 0 || needed <= fs.f_bavail * fs.f_frsize)
        return 0;
    return fail(err, ENOSPC, "it needs more than %s, and the disk of %s has %s free",
                format_size(needed).text, store->path, format_size(fs.f_bavail * fs.f_frsize).text);
}

int transfer_layers(const struct store *store, struct blob_source *source,
                    const struct manifest *manifest, progress_function *progress,
                    struct held_layers *held, struct error *err)
{
    struct fetching batch = {store, source, .lock = PTHREAD_MUTEX_INITIALIZER, .held = held};
    uint64_t missing = plan(&batch, manifest);
    autofree struct transfer *transfers = batch.transfers;
    struct error ignored;

    if (check_space(store, missing, &ignored) < 0)
        store_empty_trash(store, &ignored);
    if (check_space(store, missing, err) < 0)
        return -1;
    return transfers_run(transfers, batch.count, fetch_layer, &batch, progress, err);
}
