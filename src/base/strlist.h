/* A list that owns its strings. It starts as {}; once added to, `items` ends in null, so it serves
 * as an argument list or an environment. */
#pragma once

#include <stddef.h>

struct strlist {
    char **items;
    size_t count;
};

void strlist_add(struct strlist *list, const char *text);
/* Adds a string from malloc, which the list then owns. */
void strlist_adopt(struct strlist *list, char *text);
void strlist_extend(struct strlist *list, const struct strlist *more);
/* Adds the pieces of `text` between any of the `separators`, trimmed, leaving out empty ones. */
void strlist_split(struct strlist *list, const char *text, const char *separators);
/* Adds the fields of one CSV record, as Docker reads --mount and --gpus. False if a quote is open.
 */
bool strlist_split_csv(struct strlist *list, const char *text);
void strlist_remove(struct strlist *list, size_t index);
bool strlist_contains(const struct strlist *list, const char *text);
void strlist_sort(struct strlist *list);
char *strlist_join(const struct strlist *list, const char *separator);
void strlist_clear(struct strlist *list);

/* A list of NAME=VALUE entries. Where a name repeats, the last entry counts. */
const char *env_get(const struct strlist *env, const char *name);
void env_set(struct strlist *env, const char *name, const char *value);
/* Applies "NAME=VALUE", or removes NAME when `entry` has no '='. */
void env_put(struct strlist *env, const char *entry);
