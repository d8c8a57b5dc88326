#include "layer/layer.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "layer/record.h"
#include "layer/share.h"
#include "layer/unpack.h"
#include "layer/verify.h"
#include "stream/decompress.h"
#include "stream/digest.h"
#include "stream/queue.h"
#include "stream/threads.h"

#define FACTS "layer.json"

/* A layer may unpack to this much and MAX_GROWTH times its blob, but never past MAX_UNPACKED. */
#define FREE_UNPACKED ((uint64_t)16 << 30)
#define MAX_GROWTH 100
#define MAX_UNPACKED ((uint64_t)1 << 40)

int layer_read_facts(int layer, struct layer_facts *facts, struct error *err)
{
    autojson json_object *object = json_read_file(layer, FACTS, 4096, err);

    *facts = (struct layer_facts){
        .tar_size = (uint64_t)json_get_int(object, "tarSize", 0),
        .hides_lower = json_get_flag(object, "hidesLower"),
        .incomplete = json_get_flag(object, "incomplete"),
        .is_fixup = json_get_flag(object, "fixup"),
    };
    return object ? 0 : -1;
}

struct stored_tar {
    struct stream stream;
    int layer;
    struct inventory inventory;
    struct stream *replay;
};

static int read_stored_tar(struct stream *stream, struct chunk **chunk, struct error *err)
{
    struct stream *replay = ((struct stored_tar *)stream)->replay;

    return replay->read(replay, chunk, err);
}

static void close_stored_tar(struct stream *stream)
{
    struct stored_tar *tar = (struct stored_tar *)stream;

    stream_close(&tar->replay);
    inventory_clear(&tar->inventory);
    close_fd(&tar->layer);
    free(tar);
}

struct stream *layer_open_tar(const struct store *store, const char *key, bool hollow,
                              uint64_t *size, struct error *err)
{
    struct stored_tar *tar = xmalloc(sizeof *tar);
    autostream struct stream *stream = &tar->stream;
    struct layer_facts facts;

    *tar = (struct stored_tar){{read_stored_tar, close_stored_tar}, item_hold(store, LAYERS, key)};
    if (tar->layer < 0) {
        error_set(err, EBADMSG, "it is missing or damaged");
        return nullptr;
    }
    if (layer_read_facts(tar->layer, &facts, err) < 0 ||
        inventory_read(tar->layer, INVENTORY, &tar->inventory, err) < 0 ||
        !(tar->replay = record_replay(tar->layer, &tar->inventory, hollow, err)))
        return nullptr;
    *size = facts.tar_size;
    return take_pointer(stream);
}

int layer_publish(struct draft *draft, const char *key, struct builder *builder, uint64_t tar_size,
                  struct error *err)
{
    autojson json_object *facts = json_object_new_object();

    if (builder_finish(builder, err) < 0)
        return -1;
    json_set_int(facts, "tarSize", (int64_t)tar_size);
    json_set_flag(facts, "hidesLower", builder->hides_lower);
    json_set_flag(facts, "incomplete", builder->incomplete);
    json_set_flag(facts, "fixup", builder->knows_lower);

    const char *text = json_compact(facts);
    if (file_write(draft->dir, FACTS, text, strlen(text), 0600, err) < 0)
        return -1;
    return draft_publish(draft, LAYERS, key, err);
}

static uint64_t unpacked_limit(uint64_t blob_size)
{
    return smaller(FREE_UNPACKED + MAX_GROWTH * smaller(blob_size, MAX_UNPACKED), MAX_UNPACKED);
}

/* One layer at a time, so that layers which arrive together can share with each other. */
static int share_and_publish(struct draft *draft, const char *key, struct builder *builder,
                             uint64_t tar_size, struct error *err)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    const struct store *store = draft->store;
    autoclose int old = item_hold_unchecked(store, LAYERS, key);
    int layer = -1;

    pthread_mutex_lock(&turn);
    if (old >= 0 && !item_is_marked(old) && mend_shared_files(old, draft->dir, &builder->inventory))
        layers_mark_mended(store, key);
    if (share_large_files(store, draft->dir, &builder->inventory, err) == 0)
        layer = layer_publish(draft, key, builder, tar_size, err);
    pthread_mutex_unlock(&turn);
    return layer;
}

int layer_import(struct draft *draft, struct stream *blob, uint64_t size, struct digest *key,
                 atomic_bool *cancelled, struct error *err)
{
    struct stream *hashed = stream_in_thread(stream_with_digest(blob, key), 2 + 2 * idle_cores());
    autostream struct stream *tar = stream_decompress(hashed, size);
    AUTO(builder) builder = {};
    uint64_t tar_size;

    if (builder_begin(&builder, draft->dir, nullptr, err) < 0 ||
        unpack(&builder, tar, unpacked_limit(size), &tar_size, err) < 0) {
        if (cancelled)
            *cancelled = true;
        return -1;
    }
    stream_close(&tar);
    return share_and_publish(draft, key->hex, &builder, tar_size, err);
}
