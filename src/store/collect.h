/* Taking out of the store what nothing refers to. All of it goes to the trash, and all of it needs
 * the store's lock with LOCK_EX. */
#pragma once

#include "base/strlist.h"
#include "store/image.h"
#include "store/names.h"
#include "store/store.h"

/* Removes an image and its names among `names`, but not its layers. */
int collect_image(const struct store *store, const char *key, const struct name_list *names,
                  struct error *err);
/* Removes those of `keys`, or with null of all layers, that no image has and no process holds. */
int collect_layers(const struct store *store, const struct strlist *keys, struct error *err);
/* These remove what killed processes left: drafts, and containers that were to be removed. */
int collect_drafts(const struct store *store, struct error *err);
int collect_abandoned(const struct store *store, struct error *err);
/* Removes what a start makes again: CUDA's caches, and own parts of shared images. */
int collect_caches(const struct store *store, struct error *err);
/* The one that needs no lock. */
int collect_unless_held(const struct store *store, const char *area, const char *key,
                        struct error *err);
