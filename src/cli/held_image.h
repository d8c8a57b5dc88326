/* The image that a command's operand names, pulled or unpacked first if need be. */
#pragma once

#include "store/image.h"

struct image_wish {
    const char *name;            /* or the path of a one-file image */
    const char *platform, *pull; /* the options' values, or null */
    bool quiet;
    bool is_common;          /* many processes want it at once, and only one is to fetch it */
    bool takes_any_platform; /* without a word */
    bool must_be_own;        /* one of the shared store will not do */
};

struct held_image {
    struct image image;
    struct image_files files;
    struct strlist folders; /* of its layers, from the store, the lowest first */
    int lock;               /* the store's, unless 0; whoever refers to the image closes it */
    bool was_pulled;
};

int hold_image(const struct store *store, const struct image_wish *wish, struct held_image *held,
               struct error *err);
/* Whether the wish is for a one-file image that is not unpacked, and that FUSE may serve. */
bool can_hold_in_place(const struct store *store, const struct image_wish *wish);
/* The caller has entered a user namespace. The image has no key. */
int hold_in_place(const struct store *store, const struct image_wish *wish, struct held_image *held,
                  struct error *err);
/* For a command that starts no container: a file is read in place if it can be. */
int hold_to_read(const struct store *store, const struct image_wish *wish, struct held_image *held,
                 struct error *err);
void held_image_unlock(struct held_image *held);
void held_image_clear(struct held_image *held);
