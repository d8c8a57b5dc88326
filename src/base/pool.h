/* Memory that is all released at once, for code that makes many small strings and keeps few. */
#pragma once

#include <stdarg.h>

#include "base/error.h"
#include "base/strlist.h"

struct pool {
    void **items;
    size_t count;
};

/* Takes memory from malloc, or null, and returns it. */
void *pool_keep(struct pool *pool, void *memory);
/* Takes a list's strings, and returns them as an array that ends in null. */
char **pool_keep_list(struct pool *pool, struct strlist *list);
char *pool_printf(struct pool *pool, const char *format, ...) PRINTF_LIKE(2);
char *pool_vprintf(struct pool *pool, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));
/* As strlist_split(); `text` may be null. */
char **pool_split(struct pool *pool, const char *text, const char *separators);
void pool_clear(struct pool *pool);

/* Goes through an array of strings that ends in null. */
#define FOR_EACH(name, array)                                                                      \
    for (char **name##_at = (array), *(name); ((name) = *name##_at); name##_at++)
