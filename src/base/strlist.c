#include "base/strlist.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/text.h"

void strlist_adopt(struct strlist *list, char *text)
{
    size_t slots = list->count + 1; /* with the closing null */

    if (!list->items)
        list->items = xcalloc(1, sizeof *list->items);
    *array_append(list->items, slots) = nullptr;
    list->items[list->count++] = text;
}

void strlist_add(struct strlist *list, const char *text)
{
    strlist_adopt(list, xstrdup(text));
}

void strlist_extend(struct strlist *list, const struct strlist *more)
{
    for (size_t i = 0; i < more->count; i++)
        strlist_add(list, more->items[i]);
}

void strlist_split(struct strlist *list, const char *text, const char *separators)
{
    autofree char *copy = xstrdup(text);

    for (char *rest = copy; rest;) {
        char *piece = trim(strsep(&rest, separators));
        if (*piece)
            strlist_add(list, piece);
    }
}

bool strlist_split_csv(struct strlist *list, const char *text)
{
    struct buffer field = {};
    bool quoted = false;

    for (const char *c = text; *c; c++) {
        if (*c == ',' && !quoted)
            strlist_adopt(list, buffer_take(&field));
        else if (*c == '"' && quoted && c[1] == '"')
            buffer_add(&field, c++, 1);
        else if (*c == '"' && (quoted || field.size == 0))
            quoted = !quoted;
        else
            buffer_add(&field, c, 1);
    }
    strlist_adopt(list, buffer_take(&field));
    return !quoted;
}

void strlist_remove(struct strlist *list, size_t index)
{
    free(list->items[index]);
    memmove(&list->items[index], &list->items[index + 1],
            (list->count - index) * sizeof *list->items);
    list->count--;
}

bool strlist_contains(const struct strlist *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (equal(list->items[i], text))
            return true;
    return false;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strlist_sort(struct strlist *list)
{
    if (list->count > 1)
        qsort(list->items, list->count, sizeof *list->items, compare_strings);
}

char *strlist_join(const struct strlist *list, const char *separator)
{
    struct buffer joined = {};

    for (size_t i = 0; i < list->count; i++)
        buffer_printf(&joined, "%s%s", i > 0 ? separator : "", list->items[i]);
    return buffer_take(&joined);
}

void strlist_clear(struct strlist *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct strlist){};
}

static bool entry_has_name(const char *entry, const char *name, size_t length)
{
    return strncmp(entry, name, length) == 0 && entry[length] == '=';
}

const char *env_get(const struct strlist *env, const char *name)
{
    size_t length = strlen(name);

    for (size_t i = env->count; i-- > 0;)
        if (entry_has_name(env->items[i], name, length))
            return env->items[i] + length + 1;
    return nullptr;
}

void env_put(struct strlist *env, const char *entry)
{
    autofree char *copy = xstrdup(entry); /* `entry` may be one that is about to go */
    size_t length = strcspn(copy, "=");

    for (size_t i = env->count; i-- > 0;)
        if (entry_has_name(env->items[i], copy, length))
            strlist_remove(env, i);
    if (copy[length] == '=')
        strlist_adopt(env, take_pointer(copy));
}

void env_set(struct strlist *env, const char *name, const char *value)
{
    autofree char *entry = xasprintf("%s=%s", name, value);

    env_put(env, entry);
}
