/* Makes and mounts one-file images. Both leave the caller in namespaces of its own. */
#pragma once

#include "base/json.h"
#include "store/store.h"

/* Below the store, where only the process that mounted a file sees it. */
#define SQUASH_MOUNT "mounted"

/* `layers` are directories, from the store, the lowest first. */
int squash_write(const struct store *store, const struct strlist *layers, json_object *summary,
                 const char *path, bool shows_progress, struct error *err);

/* Whether it is worth trying. */
bool squash_can_mount();
/* The caller has entered a user namespace. Returns the mount, which lasts as long as the caller. */
int squash_mount(const struct store *store, const char *path, struct error *err);
