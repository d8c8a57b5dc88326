/* What CUDA has compiled from an image's PTX, kept from one container to the next. */
#pragma once

#include "store/store.h"

#define CACHES "caches"

constexpr uint64_t CACHE_LIMIT = 4ull << 30; /* for each, and the most that CUDA allows */

/* Makes a cache if need be, and keeps it until the descriptor is closed. -1 if there is no room. */
int cache_hold(const struct store *store, const char *name);
/* Discards caches that nobody holds, the longest unused first, until all fit in twice that. */
void cache_trim(const struct store *store);
