/* How much of the disk the store takes. A file with several names counts once. */
#pragma once

#include "store/image.h"

struct image_usage {
    uint64_t total;
    uint64_t shared; /* with other images, by layer or by file */
};

struct usage {
    struct image_usage *images; /* one for each of the list's */
    uint64_t layers;            /* all that images use */
    uint64_t containers, volumes, caches;
    uint64_t unused; /* layers of no image, drafts and the trash */
};

int usage_measure(const struct store *store, const struct image_list *images, struct usage *usage,
                  struct error *err);
void usage_clear(struct usage *usage);
/* What deleting all that is in one of its directories would free. */
uint64_t usage_of(const struct store *store, const char *path);
