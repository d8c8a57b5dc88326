/* Edits of a container's root that are taken back when its command has ended, since that root is
 * about to become a layer. Directories keep their times throughout. */
#pragma once

#include "base/edit.h"
#include "base/json.h"
#include "base/tree.h"

/* Makes the edits' links, files and places to mount on, and notes each in the array `journal`. */
int loan_begin(const struct tree *root, const struct edit_list *edits, json_object *journal,
               struct error *err);
/* As unlinkat(), at a path in the root. */
int erase_keeping_times(const struct tree *root, const char *path, int flags);
/* Removes them, and puts back what they stood in for. Whatever the command has replaced or deleted
 * stays as the command left it. */
int loan_end(const struct tree *root, json_object *journal, struct error *err);
