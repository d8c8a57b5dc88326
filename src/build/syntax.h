/* What Dockerfiles are written with today, put in words that an older Buildah knows. */
#pragma once

#include "build/buildah.h"
#include "build/dockerfile.h"

/* For RUN's heredocs, VOLUME and COPY --link. ENOTSUP for a heredoc that has no other spelling. */
int lower_syntax(struct dockerfile *file, const struct buildah *buildah, struct error *err);
