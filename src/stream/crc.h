/* CRC-32 with gzip's polynomial, in pieces that threads can work on apart. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* gzip's CRC of the bytes so far, which starts at 0, continued over more. */
uint32_t crc_add(uint32_t crc, const void *data, size_t size);
/* gzip's CRC of two runs of bytes, one after the other. */
uint32_t crc_join(uint32_t first, uint32_t second, uint64_t second_size);

/* A file's checksum is the XOR of this over its pieces, in any order, where `after` bytes of the
 * file follow the piece. It is the CRC without gzip's two inversions, so holes add nothing. */
uint32_t checksum_of_piece(const void *data, size_t size, uint64_t after);
