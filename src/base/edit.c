#include "base/edit.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"

struct edit *edit_add(struct edit_list *list, enum edit_kind kind, const char *path,
                      const char *source)
{
    *array_append(list->items, list->count) = (struct edit){
        .kind = kind,
        .path = xstrdup(path),
        .source = source ? xstrdup(source) : nullptr,
    };
    return &list->items[list->count - 1];
}

void edit_add_file(struct edit_list *list, const char *path, const void *data, size_t size)
{
    struct buffer copy = {};

    buffer_add(&copy, data, size);
    *array_append(list->items, list->count) = (struct edit){
        .kind = EDIT_FILE,
        .path = xstrdup(path),
        .source = buffer_take(&copy),
        .size = size,
    };
}

void edit_list_take(struct edit_list *list, struct edit_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        *array_append(list->items, list->count) = more->items[i];
    more->count = 0;
}

void edit_list_clear(struct edit_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].path);
        free(list->items[i].source);
    }
    free(list->items);
    *list = (struct edit_list){};
}
