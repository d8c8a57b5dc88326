/* Tells a container's loader about libraries that were added to it, without running its ldconfig.
 */
#pragma once

#include "base/edit.h"
#include "base/tree.h"

/* Where the image's own libraries are, and so where the driver's go. */
const char *library_folder(const struct tree *image);

/* `paths` are in the container, each under the name that programs ask for; of two with one name,
 * the later wins. It merges them into ld.so.cache, and lists their folders where a later ldconfig,
 * and musl's loader, will look. */
void register_libraries(const struct tree *image, const struct strlist *paths,
                        struct edit_list *edits);
