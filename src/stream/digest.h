/* SHA-256, of a stream or of bytes in memory. */
#pragma once

#include "store/reference.h"
#include "stream/stream.h"

struct digest digest_of(const void *data, size_t size);
/* EBADMSG if the two differ. */
int digest_check(const struct digest *actual, const struct digest *expected, struct error *err);

/* Passes `source` on. At its end it fills in *digest; or, if that is filled in already, it fails
 * unless they match. */
struct stream *stream_with_digest(struct stream *source, struct digest *digest);
