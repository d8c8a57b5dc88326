#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *must_allocate(void *memory)
{
    if (!memory) {
        fputs("gpubox: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return must_allocate(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return must_allocate(calloc(count ? count : 1, size ? size : 1));
}

void *xrealloc(void *memory, size_t size)
{
    return must_allocate(realloc(memory, size ? size : 1));
}

char *xstrdup(const char *text)
{
    return must_allocate(strdup(text));
}

char *xstrndup(const char *text, size_t length)
{
    return must_allocate(strndup(text, length));
}

char *xasprintf(const char *format, ...)
{
    va_list args;
    char *text;

    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return must_allocate(length < 0 ? nullptr : text);
}

void *array_grow(void *items, size_t count, size_t item_size)
{
    /* The capacity is not stored: it is the count rounded up to a power of two. */
    if ((count & (count - 1)) == 0)
        items = must_allocate(reallocarray(items, count ? 2 * count : 1, item_size));
    memset((char *)items + count * item_size, 0, item_size);
    return items;
}
