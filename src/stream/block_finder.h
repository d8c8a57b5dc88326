/* Finds where a deflate block may start, in data that is entered in the middle. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Looks for the first bit at which the bytes read as a well-formed header of a dynamic block that
 * is not the last (RFC 1951, 3.2.7). Stored data can hold such bits too, so it is only a guess. */
bool find_block_start(const uint8_t *data, size_t size, size_t *bit);
