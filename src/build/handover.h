/* Images on their way from our store to Buildah's, and back. */
#pragma once

#include "build/buildah.h"
#include "image/documents.h"

/* What Buildah calls the image that a Dockerfile calls `name`. */
char *base_alias(const char *name, const struct image *image);
bool buildah_has(const struct buildah *buildah, const char *alias);
/* Copies an image to Buildah, and checks its layers against its config on the way. */
int hand_over_base(const struct buildah *buildah, const struct store *store,
                   const struct image *image, const char *alias, struct error *err);

struct built {
    const char *id;           /* Buildah's */
    const struct image *base; /* Null for scratch */
    const struct tree *base_files;
    const struct reference *names;
    size_t name_count;
    const struct strlist *labels; /* NAME=VALUE; Buildah's cache would keep them for later builds */
};

/* Takes the new layers into the store, and makes an image of them and the base's own. */
int take_in_built(const struct buildah *buildah, struct import *import, const struct built *built,
                  struct image *image, struct error *err);
