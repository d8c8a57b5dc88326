#pragma once

#include "image/transfer.h"
#include "registry/registry.h"

/* A blob as a stream. A large one comes in parts over several connections, and whatever breaks off
 * goes on where it stopped. */
struct stream *stream_from_registry(struct registry *registry, struct transfer *transfer);
