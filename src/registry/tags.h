/* A repository's tags, and what their manifests and configs say. No layer is read. */
#pragma once

#include "registry/pull.h"

struct tag {
    char *name;
    json_object *config; /* Null if it is not an image for the platform, or has not been read */
    uint64_t size;       /* of its layers' blobs */
};

struct tag_list {
    struct tag *items;
    size_t count;
};

/* Follows the pages, and keeps the tags that fit the shell pattern, in the registry's order. */
int tags_list(struct remote *remote, const char *pattern, struct tag_list *tags, struct error *err);
/* Reads each one's config, several at once. Of a config it keeps "config" and "created". */
int tags_describe(struct remote *remote, const struct platform *platform, struct tag_list *tags,
                  struct error *err);
void tag_list_clear(struct tag_list *tags);
