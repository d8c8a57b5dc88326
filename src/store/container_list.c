#include "store/container_list.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static int compare(const struct container *a, const struct container *b, const char *key)
{
    int64_t first = json_get_int(a->settings, key, 0), second = json_get_int(b->settings, key, 0);

    return (first < second) - (first > second);
}

static int newest_first(const void *a, const void *b)
{
    int order = compare(a, b, "created");

    return order ? order : compare(a, b, "createdNanoseconds");
}

static int read_list(const struct store *store, bool all, struct container_list *list,
                     struct error *err)
{
    autoclose int folder = openat(store->dir, CONTAINERS, O_PATH | O_CLOEXEC);
    AUTO(strlist) ids = {};

    if (directory_list(store->dir, CONTAINERS, &ids, err) < 0)
        return -1;
    for (size_t i = 0; i < ids.count; i++) {
        struct container container;

        if ((!all && container_has_ended(folder, ids.items[i])) ||
            !container_read(store, ids.items[i], &container))
            continue;
        close(container.dir);
        container.dir = 0;
        *array_append(list->items, list->count) = container;
    }
    if (list->count > 0)
        qsort(list->items, list->count, sizeof *list->items, newest_first);
    return 0;
}

int container_list_read(const struct store *store, struct container_list *list, struct error *err)
{
    return read_list(store, true, list, err);
}

int container_list_running(const struct store *store, struct container_list *list,
                           struct error *err)
{
    return read_list(store, false, list, err);
}

const struct container *container_using_image(const struct container_list *list, const char *key)
{
    for (size_t i = 0; i < list->count; i++)
        if (equal(json_get_string(list->items[i].settings, "imageKey"), key) &&
            !container_is_abandoned(&list->items[i]))
            return &list->items[i];
    return nullptr;
}

void container_list_clear(struct container_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        container_clear(&list->items[i]);
    free(list->items);
    *list = (struct container_list){};
}
