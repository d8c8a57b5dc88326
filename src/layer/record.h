/* A layer's record: every byte of its tar that is not a file's content, and for the content a note
 * of where in the tree it lies. From the two, the exact tar can be made again. */
#pragma once

#include "layer/inventory.h"
#include "stream/stream.h"
#include "stream/zstd.h"

#define RECORD "record"

void record_bytes(struct zstd_file *record, const void *data, size_t size);
/* The tar's next `size` bytes are those at `offset` in the inventory's entry number `entry`. */
void record_content(struct zstd_file *record, size_t entry, uint64_t offset, size_t size);

/* The layer's tar. If `hollow`, no file is read, and what stands for content is arbitrary. The
 * stream owns neither `layer` nor `inventory`. */
struct stream *record_replay(int layer, const struct inventory *inventory, bool hollow,
                             struct error *err);
