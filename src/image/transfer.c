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
    const struct store *store;
    struct blob_source *source;
    struct transfer *transfers;
    size_t count;
    atomic_bool cancelled;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t worker_ended;
    unsigned workers;
    struct held_layers *held;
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
    if (largest)
        largest->state = TRANSFER_WAITING;
    pthread_mutex_unlock(&batch->lock);
    return largest;
}

/* Returns the layer, held. */
static int fetch_layer(struct batch *batch, struct transfer *transfer, struct error *err)
{
    struct digest key = transfer->blob.digest;
    AUTO(draft) draft = {};
    int layer;
    int missing =
        item_hold_or_begin(batch->store, LAYERS, key.hex, &batch->cancelled, &layer, &draft, err);

    if (missing <= 0)
        return layer;
    transfer->state = TRANSFER_RUNNING;

    struct stream *blob = batch->source->open_layer(batch->source, transfer, err);
    return blob ? layer_import(&draft, blob, transfer->blob.size, &key, &batch->cancelled, err)
                : -1;
}

static void *work(void *argument)
{
    struct batch *batch = argument;
    struct error error;

    for (struct transfer *transfer; (transfer = take_transfer(batch));) {
        int layer = fetch_layer(batch, transfer, &error);

        pthread_mutex_lock(&batch->lock);
        if (layer >= 0) {
            bool added = transfer->state == TRANSFER_RUNNING;
            *array_append(batch->held->fds, batch->held->count) = layer;
            if (added)
                strlist_add(&batch->held->added, transfer->blob.digest.hex);
            transfer->state = added ? TRANSFER_DONE : TRANSFER_PRESENT;
        } else if (!batch->error.code || batch->error.code == ECANCELED) {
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
        threads[i] = thread_start("unpack", work, batch);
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

/* Lists each layer once, holds those that the store has, and returns the size of the others. */
static uint64_t plan(struct batch *batch, const struct manifest *manifest)
{
    AUTO(strlist) seen = {};
    uint64_t missing = 0;

    for (size_t i = 0; i < manifest->layer_count; i++) {
        const struct descriptor *blob = &manifest->layers[i];
        if (strlist_contains(&seen, blob->digest.hex))
            continue;
        strlist_add(&seen, blob->digest.hex);

        int layer = item_hold(batch->store, LAYERS, blob->digest.hex);
        *array_append(batch->transfers, batch->count) = (struct transfer){
            *blob, layer < 0 ? TRANSFER_QUEUED : TRANSFER_PRESENT, 0, &batch->cancelled};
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
    struct batch batch = {
        .store = store,
        .source = source,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .worker_ended = PTHREAD_COND_INITIALIZER,
        .held = held,
    };
    uint64_t missing = plan(&batch, manifest);
    struct error ignored;

    if (check_space(store, missing, &ignored) < 0)
        store_empty_trash(store, &ignored);
    if (check_space(store, missing, &batch.error) == 0)
        run_workers(&batch, progress);
    free(batch.transfers);
    return batch.error.code ? (*err = batch.error, -1) : 0;
}
