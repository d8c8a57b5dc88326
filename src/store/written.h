/* What a container has written, and what becomes of that when it has ended. */
#pragma once

#include "store/container.h"

typedef void save_listener(const struct container *saved);

/* Does what the settings of a container that has ended ask for:
 *
 *     "remove"       it goes
 *     "dropIfEmpty"  it goes unless it wrote something other than caches
 *     "saveTo"       what it wrote is copied there: to a directory, or to a file that ends in .tar
 *
 * Returns 1 if it saved something, 0 if not, or -1, after which the container is still there. */
int container_conclude(const struct store *store, const struct container *container,
                       struct error *err);
/* The same for all that have ended unconcluded: a scheduler kills every process of a job. */
void container_conclude_killed(const struct store *store, save_listener *tell);
/* Only the saving, which may be repeated, and done while the container runs. */
int container_save(const struct store *store, const struct container *container, struct error *err);

/* Starts a process that waits for the supervisor to end, however it does. It then concludes the
 * container, and brings a kept one's files to the disk; with `sync`, the store's anyway. */
void container_tidy_later(const struct store *store, const struct container *container, bool sync);
