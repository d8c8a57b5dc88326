/* Which image each name stands for. A name with a digest is there only if a registry served it. */
#pragma once

#include <stddef.h>

#include "store/reference.h"
#include "store/store.h"

struct image_name {
    struct reference reference;
    struct digest image; /* of its manifest */
};

struct name_list {
    struct image_name *items;
    size_t count;
};

bool name_look_up(const struct store *store, const struct reference *name, struct digest *image);
/* These two need the store's lock. */
int name_set(const struct store *store, const struct reference *name, const struct digest *image,
             struct error *err);
int name_remove(const struct store *store, const struct reference *name, struct error *err);

/* Every name in the store, sorted. */
int name_list_read(const struct store *store, struct name_list *names, struct error *err);
void name_list_clear(struct name_list *names);
/* How many of an image's names are digests, or else tags. */
size_t name_list_count(const struct name_list *names, const char *key, bool digests);
/* Whether the image was pulled from the repository that the name `text` is in. */
bool name_list_has_origin(const struct name_list *names, const char *text, const char *key);
/* What to call an image: a tag, or else a digest, or else the start of its key. */
char *name_list_describe(const struct name_list *names, const char *key);
