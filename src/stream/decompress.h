#pragma once

#include "stream/stream.h"

bool is_compressed(const struct chunk *first);

/* Decompresses `source` if its first bytes are gzip's or zstd's, as Docker does whatever the media
 * type says. `size` (or UNKNOWN_SIZE) decides how many threads are worth it. */
struct stream *stream_decompress(struct stream *source, uint64_t size);
