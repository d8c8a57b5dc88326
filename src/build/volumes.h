/* Before 1.37, Buildah drops what a RUN step writes into a VOLUME. So a volume passes through it as
 * a label, which it expands and hands on from stage to stage in the same way. */
#pragma once

#include "base/json.h"
#include "build/instructions.h"

/* Makes a LABEL of a VOLUME instruction. */
void label_volumes(struct instruction *instruction);
/* The same in the "config" of an image's config, which may be null. False if it has none. */
bool hide_volumes(json_object *settings);
void restore_volumes(json_object *settings);
