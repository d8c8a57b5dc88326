/* What an image's tars say of each file, and its tree does not: owner, setuid bits, capabilities.
 */
#pragma once

#include <archive_entry.h>

#include "store/image.h"
#include "stream/stream.h"

struct owners {
    const struct tree *files; /* the image's */
    struct original *items;   /* by path */
    size_t count;
};

int owners_read(const struct store *store, const struct image *image, const struct tree *files,
                struct owners *owners, struct error *err);
/* If the image has a file of this kind at the header's path, the header gets that one's owner. With
 * the same mode it gets its setuid and setgid bits too, and with the same size and time its
 * capabilities. */
void owners_restore(const struct owners *owners, struct archive_entry *header);
/* The same for each header of a tar. It closes `tar`. */
struct stream *owners_restore_all(const struct owners *owners, struct stream *tar);
void owners_clear(struct owners *owners);
