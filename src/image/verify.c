#include "image/verify.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "image/manifest.h"
#include "layer/verify.h"
#include "store/image.h"
#include "store/item.h"
#include "stream/digest.h"

struct layer_verdict {
    char *key;
    struct strlist problems;
    struct digest diff_id;
};

static struct layer_verdict *find_verdict(const struct verifier *verifier, const char *key)
{
    for (size_t i = 0; i < verifier->count; i++)
        if (equal(verifier->verdicts[i].key, key))
            return &verifier->verdicts[i];
    return nullptr;
}

static void set_mark(int item, bool sound)
{
    struct error ignored; /* it then still counts as damaged, which is safe */

    if (sound)
        item_mark(item, &ignored);
    else
        item_unmark(item);
}

static const struct layer_verdict *judge_layer(struct verifier *verifier, const char *key)
{
    struct layer_verdict *verdict = find_verdict(verifier, key);

    if (verdict)
        return verdict;
    verdict = array_append(verifier->verdicts, verifier->count);
    verdict->key = xstrdup(key);

    autoclose int layer = item_hold_unchecked(verifier->store, LAYERS, key);
    if (layer < 0) {
        strlist_add(&verdict->problems, "it is missing");
    } else {
        layer_verify(layer, &verdict->problems, &verdict->diff_id);
        set_mark(layer, verdict->problems.count == 0);
    }
    return verdict;
}

/* `diff_id` is null for a fix-up. */
static void check_layer(struct verifier *verifier, const char *key, const char *diff_id,
                        struct strlist *problems)
{
    const struct layer_verdict *verdict = judge_layer(verifier, key);

    for (size_t i = 0; i < verdict->problems.count; i++)
        strlist_adopt(problems, xasprintf("layer %.12s: %s", key, verdict->problems.items[i]));
    if (diff_id && verdict->problems.count == 0 && !equal(diff_id, verdict->diff_id.hex))
        strlist_adopt(problems, xasprintf("layer %.12s: its tar has the digest %.12s, not the "
                                          "%.12s that the image's config claims",
                                          key, verdict->diff_id.hex, diff_id));
}

static int read_checked(const struct store *store, const struct image *image, const char *name,
                        const struct digest *expected, struct buffer *out, struct error *err)
{
    if (image_read_document(store, image, name, out, err) < 0)
        return -1;

    struct digest actual = digest_of(out->data, out->size);
    return digest_check(&actual, expected, err) < 0 ? fail_within(err, "%s", name) : 0;
}

static int check_documents(const struct store *store, const char *key, struct image *image,
                           struct strlist *diff_ids, struct error *err)
{
    AUTO(buffer) manifest = {};
    AUTO(buffer) config = {};

    if (image_read(store, key, image, err) < 0 ||
        read_checked(store, image, "manifest.json", &image->key, &manifest, err) < 0 ||
        read_checked(store, image, "config.json", &image->id, &config, err) < 0)
        return -1;

    autojson json_object *parsed = config_parse(&config, image->layers.count, diff_ids, err);
    return parsed ? 0 : -1;
}

void verify_image(struct verifier *verifier, const char *key, struct strlist *problems)
{
    autoclose int item = item_hold_unchecked(verifier->store, IMAGES, key);
    AUTO(image) image = {};
    AUTO(strlist) diff_ids = {};
    struct error err;
    bool readable = check_documents(verifier->store, key, &image, &diff_ids, &err) == 0;

    set_mark(item, readable);
    if (!readable) {
        strlist_add(problems, err.text);
        return;
    }
    for (size_t i = 0; i < image.layers.count; i++)
        check_layer(verifier, image.layers.items[i], diff_ids.items[i], problems);
    for (size_t i = 0; i < image.stack.count; i++)
        if (!strlist_contains(&image.layers, image.stack.items[i]))
            check_layer(verifier, image.stack.items[i], nullptr, problems);
}

void verify_spare_layers(struct verifier *verifier)
{
    AUTO(strlist) keys = {};
    struct error ignored;

    directory_list(verifier->store->dir, LAYERS, &keys, &ignored);
    for (size_t i = 0; i < keys.count; i++) {
        autoclose int layer = item_hold(verifier->store, LAYERS, keys.items[i]);

        if (layer >= 0 && !find_verdict(verifier, keys.items[i]) &&
            judge_layer(verifier, keys.items[i])->problems.count > 0)
            strlist_add(&verifier->dropped, keys.items[i]);
    }
}

void verifier_clear(struct verifier *verifier)
{
    for (size_t i = 0; i < verifier->count; i++) {
        free(verifier->verdicts[i].key);
        strlist_clear(&verifier->verdicts[i].problems);
    }
    free(verifier->verdicts);
    strlist_clear(&verifier->dropped);
}
