#pragma once

#include "image/import.h"
#include "registry/settings.h"

/* Pulls an image from its registry's mirrors or else from the registry, and gives it its name and
 * its REPOSITORY@DIGEST. `digest` gets that digest. */
int pull_image(struct import *import, const struct registry_settings *settings,
               const struct reference *name, struct image *image, struct digest *digest,
               struct error *err);
