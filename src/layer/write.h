#pragma once

#include "stream/stream.h"

/* Writes all of a piece, by whichever way is cheap on this machine. Returns -1 with errno set. */
int write_piece(int fd, struct slice piece, uint64_t offset);
