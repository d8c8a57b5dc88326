/* The directory that holds images, layers, containers and volumes. docs/store.md has its format. */
#pragma once

#include <stdint.h>
#include <sys/file.h>

#include "base/error.h"

constexpr int STORE_FORMAT = 1;

struct store {
    char *path; /* absolute; null until it is open */
    int dir;
    bool is_scratch; /* any of its files may be purged */
};

/* Opens the caller's store, and makes it if there is none. */
int store_open(struct store *store, struct error *err);
void store_clear(struct store *store);

/* Returns a descriptor that holds the store's lock until it is closed. Whoever adds a reference (a
 * name, an image, a container) takes it with LOCK_SH, and whoever removes what nothing refers to
 * takes it with LOCK_EX. Nobody holds it for long. */
int store_lock(const struct store *store, int operation, struct error *err);

/* Waits until nobody else is busy with `subject`. The turn lasts until the descriptor is closed. */
int store_take_turn(const struct store *store, const char *subject, struct error *err);

/* Takes `path` out of the store at once, by moving it to the trash. */
int store_discard(const struct store *store, const char *path, struct error *err);
/* Deletes what is in the trash, but for layers that a container still has mounted. */
int store_empty_trash(const struct store *store, struct error *err);

/* Whether `name` can be a container's or a volume's: [a-zA-Z0-9][a-zA-Z0-9_.-]*. */
int store_check_name(const char *kind, const char *name, struct error *err);
