/* gzip and zstd on many cores. The same bytes in give the same bytes out, on any number of them. */
#pragma once

#include "stream/stream.h"

enum compression {
    COMPRESSION_NONE,
    COMPRESSION_GZIP,
    COMPRESSION_ZSTD
};

/* "gzip", "zstd", or "" for none. */
const char *compression_name(enum compression compression);
/* None for any other text. */
enum compression compression_named(const char *name);

/* Each chunk is compressed on its own: as deflate blocks of one gzip member, or as a zstd frame.
 * All such streams together keep two chunks a core in flight. */
struct stream *stream_compress(struct stream *source, enum compression compression);
