#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "stream/stream.h"

typedef int pack_function(struct archive *tar, void *context, struct error *err);

/* The tar that `pack` writes, in a thread of its own. */
struct stream *stream_from_packer(pack_function *pack, void *context);

/* For that function. */
int pack_header(struct archive *tar, struct archive_entry *header, struct error *err);
int pack_content(struct archive *tar, const void *data, size_t size, struct error *err);
