/* A container is a directory with its settings and its writable layer. It runs for as long as its
 * supervisor holds the directory's lock, so no crash can leave a wrong state behind. */
#pragma once

#include "base/json.h"
#include "store/image.h"
#include "store/store.h"

#define CONTAINERS "containers"

struct container {
    struct digest id;
    json_object *settings; /* "name", "image", "imageKey", "command", "created", "remove", ... */
    bool running;
    int exit_status; /* -1 if it has not ended, or if its supervisor was killed */
    int lock;        /* in the supervisor: the directory, locked; else 0 */
};

/* Makes a container that counts as running. It adds "imageKey" and "created" to `settings`, and
 * takes a reference to them. The caller holds the store's lock. */
int container_create(const struct store *store, const struct image *image, json_object *settings,
                     struct container *container, struct error *err);
/* Records the command's exit status. */
void container_finish(const struct container *container, int exit_status);
/* Kills a running container, and waits until it has stopped. */
int container_kill(const struct store *store, const struct container *container, struct error *err);
/* Moves the container to the trash and frees its name. */
int container_remove(const struct store *store, const struct container *container,
                     struct error *err);
/* False if there is none with that whole id. */
bool container_read(const struct store *store, const char *id, struct container *container);
/* Finds a container by its name or by the start of its id. */
int container_find(const struct store *store, const char *text, struct container *container,
                   struct error *err);
/* Its name, or else its short id. The text lasts as long as the container. */
const char *container_name(const struct container *container);
/* Whether it was started with --rm and has ended. It then counts as gone, though it may be there.
 */
bool container_is_abandoned(const struct container *container);
void container_clear(struct container *container);

struct container_list {
    struct container *items;
    size_t count;
};

/* Every container, the newest first. */
int container_list_read(const struct store *store, struct container_list *list, struct error *err);
/* The first container that needs the image with this key, or null. */
const struct container *container_using_image(const struct container_list *list, const char *key);
void container_list_clear(struct container_list *list);
