#pragma once

#include "store/container.h"

struct container_list {
    struct container *items;
    size_t count;
};

/* Every container, the newest first. */
int container_list_read(const struct store *store, struct container_list *list, struct error *err);
/* The same for those that may run or be restarting. */
int container_list_running(const struct store *store, struct container_list *list,
                           struct error *err);
/* The first container that needs the image with this key, or null. */
const struct container *container_using_image(const struct container_list *list, const char *key);
void container_list_clear(struct container_list *list);
