/* Turns a layer's tar entries into names in a directory that overlayfs can stack.
 *
 * A layer is first built on its own, since it is shared by images and arrives before those below
 * it. Where it then proves to depend on them, it is built once more with them in view. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/tree.h"
#include "layer/inventory.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARKER ".wh..wh..opq"

constexpr int MAX_ENTRIES = 2000000;
constexpr int MAX_ENTRY_PATH = 4000;

struct builder {
    int layer;
    struct tree view; /* the tree being built, above the lower layers if they are known */
    bool knows_lower;
    struct inventory inventory;
    bool hides_lower; /* its root is opaque */
    bool incomplete;  /* only the lower layers can tell where some entry leads */

    /* The directory of the last entry: as the tar spelled it, where that led, and open. */
    char *parent_name, *parent_path;
    int parent;

    struct displacement *displacements;
    size_t displacement_count;
};

/* `layer` is an empty directory; `lower` may be null. */
int builder_begin(struct builder *builder, int layer, const struct tree *lower, struct error *err);

/* Whether a header is that of a file with content, rather than a link, a whiteout or the like. */
bool header_is_file(struct archive_entry *header);
/* These two add a file, whose entry is then the inventory's last. One returns it, open and empty;
 * the other gives a second name to the open file `source`. */
int builder_create_file(struct builder *builder, struct archive_entry *header, struct error *err);
int builder_link_file(struct builder *builder, struct archive_entry *header, int source,
                      struct error *err);
int builder_add_other(struct builder *builder, struct archive_entry *header, struct error *err);

/* After the last entry: brings the inventory up to date with what was displaced. */
void builder_end_entries(struct builder *builder);
/* Gives directories their modes and times, and writes the inventory. */
int builder_finish(struct builder *builder, struct error *err);
void builder_clear(struct builder *builder);
