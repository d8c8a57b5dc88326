/* Allocation that never returns null. Every size that an outsider controls is bounded before it
 * gets here, so running out of memory is not an error to recover from: it aborts. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define NEVER_NULL __attribute__((returns_nonnull, warn_unused_result))
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

void *xmalloc(size_t size) NEVER_NULL;
void *xcalloc(size_t count, size_t size) NEVER_NULL;
void *xrealloc(void *memory, size_t size) NEVER_NULL;
char *xstrdup(const char *text) NEVER_NULL;
char *xstrndup(const char *text, size_t length) NEVER_NULL;
char *xasprintf(const char *format, ...) PRINTF_LIKE(1) NEVER_NULL;

/* Aborts if a library's allocator returned null. */
void *must_allocate(void *memory) NEVER_NULL;

void *array_grow(void *items, size_t count, size_t item_size) NEVER_NULL;

/* Adds a zeroed item to an array that has only ever grown this way, and yields its address:
 *
 *     *array_append(plan->links, plan->link_count) = link;
 */
#define array_append(items, count)                                                                 \
    ((items) = array_grow((items), (count), sizeof *(items)), &(items)[(count)++])
