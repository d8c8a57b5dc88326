#include "base/pool.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

void *pool_keep(struct pool *pool, void *memory)
{
    return *array_append(pool->items, pool->count) = memory;
}

char **pool_keep_list(struct pool *pool, struct strlist *list)
{
    char **items = list->items ? list->items : xcalloc(1, sizeof *items);

    for (size_t i = 0; i < list->count; i++)
        pool_keep(pool, items[i]);
    *list = (struct strlist){};
    return pool_keep(pool, items);
}

char *pool_vprintf(struct pool *pool, const char *format, va_list args)
{
    char *text;

    return pool_keep(pool, must_allocate(vasprintf(&text, format, args) < 0 ? nullptr : text));
}

char *pool_printf(struct pool *pool, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *text = pool_vprintf(pool, format, args);
    va_end(args);
    return text;
}

char **pool_split(struct pool *pool, const char *text, const char *separators)
{
    struct strlist pieces = {};

    strlist_split(&pieces, text ? text : "", separators);
    return pool_keep_list(pool, &pieces);
}

void pool_clear(struct pool *pool)
{
    for (size_t i = 0; i < pool->count; i++)
        free(pool->items[i]);
    free(pool->items);
    *pool = (struct pool){};
}
