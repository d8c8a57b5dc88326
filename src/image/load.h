#pragma once

#include "image/import.h"

/* Loads every image of a `docker save` archive, old or new, or of an OCI layout, from a file, a
 * pipe or a directory. Each image's names, or else its "sha256:ID", are added to `loaded`. */
int load_images(struct import *import, int fd, struct strlist *loaded, struct error *err);
