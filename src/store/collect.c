#include "store/collect.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "store/cache.h"
#include "store/container_list.h"
#include "store/item.h"
#include "store/shared.h"

int collect_unless_held(const struct store *store, const char *area, const char *key,
                        struct error *err)
{
    struct item_path path = item_path(area, key);
    autoclose int item = openat(store->dir, path.text, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    if (item >= 0 && flock(item, LOCK_EX | LOCK_NB) < 0)
        return 0;
    return store_discard(store, path.text, err);
}

int collect_image(const struct store *store, const char *key, const struct name_list *names,
                  struct error *err)
{
    for (size_t i = 0; i < names->count; i++)
        if (equal(names->items[i].image.hex, key) &&
            name_remove(store, &names->items[i].reference, err) < 0)
            return -1;
    return store_discard(store, item_path(IMAGES, key).text, err);
}

int collect_layers(const struct store *store, const struct strlist *keys, struct error *err)
{
    AUTO(image_list) images = {};
    AUTO(strlist) all = {};

    if (image_list_read(store, &images, err) < 0 ||
        (!keys && directory_list(store->dir, LAYERS, &all, err) < 0))
        return -1;
    if (!keys)
        keys = &all;
    for (size_t i = 0; i < keys->count; i++) {
        bool used = images.unreadable.count > 0; /* any layer may be one of theirs */
        for (size_t image = 0; image < images.count && !used; image++)
            used = image_uses_layer(&images.items[image], keys->items[i]);
        if (!used && collect_unless_held(store, LAYERS, keys->items[i], err) < 0)
            return -1;
    }
    return 0;
}

static int collect_area(const struct store *store, const char *area, struct error *err)
{
    AUTO(strlist) names = {};

    if (directory_list(store->dir, area, &names, err) < 0)
        return err->code == ENOENT ? 0 : -1;
    for (size_t i = 0; i < names.count; i++)
        if (collect_unless_held(store, area, names.items[i], err) < 0)
            return -1;
    return 0;
}

int collect_drafts(const struct store *store, struct error *err)
{
    return collect_area(store, "drafts", err);
}

int collect_caches(const struct store *store, struct error *err)
{
    return collect_area(store, CACHES, err) < 0 ? -1 : collect_area(store, OWN_PARTS, err);
}

int collect_abandoned(const struct store *store, struct error *err)
{
    AUTO(container_list) containers = {};

    if (container_list_read(store, &containers, err) < 0)
        return -1;
    for (size_t i = 0; i < containers.count; i++)
        if (container_is_abandoned(&containers.items[i]) &&
            container_remove(store, &containers.items[i], err) < 0)
            return -1;
    return 0;
}
