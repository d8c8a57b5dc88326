#include "store/cache.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "store/collect.h"
#include "store/item.h"
#include "store/usage.h"

struct cache {
    const char *name;
    time_t used;
};

int cache_hold(const struct store *store, const char *name)
{
    struct error ignored;

    make_directories(store->dir, item_path(CACHES, name).text, 0700, &ignored);

    int cache = item_hold_unchecked(store, CACHES, name);
    futimens(cache, nullptr);
    return cache;
}

static int last_used_first(const void *a, const void *b)
{
    time_t first = ((const struct cache *)a)->used, second = ((const struct cache *)b)->used;

    return (first < second) - (first > second);
}

void cache_trim(const struct store *store)
{
    AUTO(strlist) names = {};
    struct error ignored;
    uint64_t kept = 0;

    directory_list(store->dir, CACHES, &names, &ignored);

    autofree struct cache *caches = xcalloc(names.count + 1, sizeof *caches);
    for (size_t i = 0; i < names.count; i++) {
        struct stat st = {};

        fstatat(store->dir, item_path(CACHES, names.items[i]).text, &st, AT_SYMLINK_NOFOLLOW);
        caches[i] = (struct cache){names.items[i], st.st_mtime};
    }
    qsort(caches, names.count, sizeof *caches, last_used_first);
    for (size_t i = 0; i < names.count; i++) {
        uint64_t size = usage_of(store, item_path(CACHES, caches[i].name).text);

        if (kept + size <= 2 * CACHE_LIMIT)
            kept += size;
        else
            collect_unless_held(store, CACHES, caches[i].name, &ignored);
    }
}
