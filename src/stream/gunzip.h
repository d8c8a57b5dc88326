/* A serial decoder for gzip (RFC 1952) with any number of members. ISA-L inflates; the framing is
 * ours, so that another decoder's work can be spliced in between two deflate blocks. */
#pragma once

#include <isa-l/igzip_lib.h>

#include "stream/stream.h"

enum gunzip_phase {
    GUNZIP_HEADER,
    GUNZIP_EXTRA_SIZE,
    GUNZIP_EXTRA,
    GUNZIP_NAME,
    GUNZIP_COMMENT,
    GUNZIP_HEADER_CRC,
    GUNZIP_BODY,
    GUNZIP_TRAILER,
    GUNZIP_PADDING, /* zeros after the last member */
};

/* It starts as all zeros. */
struct gunzip {
    struct inflate_state inflater;
    enum gunzip_phase phase;
    uint8_t flags;
    uint8_t field[10]; /* the part of the framing that is being read */
    size_t field_size, extra_size;
    /* Of this member's output. */
    uint32_t crc;
    uint64_t size;
};

/* Decodes from the front of `input` to the end of `output`. It returns when the output is full, or
 * when the input is used up and nothing is held back. */
int gunzip_decode(struct gunzip *gunzip, struct slice *input, struct chunk *output,
                  struct error *err);
/* Fails unless the input so far ends with a whole member. */
int gunzip_end(const struct gunzip *gunzip, struct error *err);

/* One call of ISA-L, for at most `room` bytes of output. False if the data is not deflate. */
bool inflate_step(struct inflate_state *inflater, struct slice *input, struct chunk *output,
                  size_t room);
