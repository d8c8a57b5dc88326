/* Buildah's cache goes by an instruction's text, so what else a step depends on gets a stamp there.
 */
#pragma once

#include "build/dockerfile.h"

/* ENV, WORKDIR and their like are stamped by the values of the ARGs that they name. */
void stamp_arguments(struct dockerfile *file);
/* Buildah would give RUN --mount=type=bind the context itself: with the files that are `ignored`,
 * and with rw open to changes. It gets a copy instead, stamped by its files. A mount of a stage
 * gets a new stamp each time. */
void stamp_mounts(struct dockerfile *file, const char *context, const char *ignored);
