#pragma once

#include "image/import.h"
#include "registry/registry.h"

/* A repository as a source of blobs. */
struct remote {
    struct blob_source source;
    struct registry registry;
};

/* As registry_open(). */
void remote_open(struct remote *remote, const struct registry_settings *settings,
                 const char *address, const char *repository);
void remote_clear(struct remote *remote);

/* Pulls an image from its registry's mirrors or else from the registry, and gives it its name and
 * its REPOSITORY@DIGEST. `digest` gets that digest. */
int pull_image(struct import *import, const struct registry_settings *settings,
               const struct reference *name, struct image *image, struct digest *digest,
               struct error *err);
