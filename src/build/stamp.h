/* Before 1.39, Buildah takes a RUN step from its cache though what the step mounts has changed. It
 * goes by the instruction's text, so each such mount gets a stamp there. */
#pragma once

#include "build/dockerfile.h"

#define FIRST_BUILDAH_WITHOUT_STAMPS "1.39"

/* A mount of the context is stamped by its files. One of a stage gets a new stamp each time. */
void stamp_mounts(struct dockerfile *file, const char *context);
