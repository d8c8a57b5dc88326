#pragma once

#include "stream/stream.h"

/* Inflates `source` on `threads` threads. With one, it is a plain serial decoder. */
struct stream *stream_from_gzip(struct stream *source, unsigned threads);
