/* The store that an administrator fills, and that every user of the machine runs images from.
 *
 * A container cannot write to a file or a directory of another owner's, not even through overlayfs.
 * So each user has a copy of an image's directories and small files, its "own part", which lies
 * over the shared files. */
#pragma once

#include "store/image.h"

#define OWN_PARTS "own-parts"

/* False if nothing has been shared. Names and descriptions are read as in any other store. */
bool shared_store_open(struct store *shared);
/* For the administrator. The descriptor that it returns keeps others from changing the store. */
int shared_store_open_to_change(struct store *shared, struct error *err);

/* Puts a copy of an image of `own` there, under `name`. */
int shared_add(const struct store *shared, const struct store *own, const struct image *image,
               const struct tree *files, const struct reference *name, struct error *err);
/* Removes an image and all its names. EBUSY while a container runs from it. */
int shared_remove(const struct store *shared, const struct image *image, struct error *err);

/* As image_open_files(). It makes the own part in `own` if need be, and appends the two folders,
 * the lower first. */
int shared_open_files(const struct store *shared, const struct store *own,
                      const struct image *image, struct image_files *files, struct strlist *folders,
                      struct error *err);
