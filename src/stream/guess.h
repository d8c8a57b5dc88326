/* Inflating a piece of a deflate stream before what precedes it is known.
 *
 * The 32 KiB window is unknown, so the piece is inflated twice, against two made-up windows that
 * differ at every index. Where the two outputs agree, the byte is final. Where they differ, they
 * spell the index in the window that it was copied from. The second decoder is dropped once its own
 * window agrees with the first's. */
#pragma once

#include "stream/gunzip.h"

constexpr int MAX_PIECE_SLICES = 6;
/* Bounds the memory of a guess, twins included. The serial decoder does what is left. */
constexpr int MAX_GUESS_CHUNKS = 28;
constexpr int WINDOW_SIZE = 32768;

/* A block may start inside a byte. That byte's high bits are then handed on by value. */
struct block_start {
    bool found;
    uint8_t bit_count, bits;
};

/* Consecutive compressed bytes. Decoding takes them off the front. */
struct piece {
    struct block_start start;
    struct slice slices[MAX_PIECE_SLICES];
    size_t first, count;
};

struct guess {
    struct inflate_state first, second;
    bool twinned; /* the second decoder still runs */
    struct guessed_chunk {
        struct chunk *bytes;
        struct chunk *twin; /* the second decoder's output; may be shorter, or null */
        uint32_t crc;
    } chunks[MAX_GUESS_CHUNKS];
    size_t count;
    uint8_t window[WINDOW_SIZE];
};

/* Inflates from piece->start on, and leaves in `piece` what it did not get to. False if the start
 * was false or the data is damaged. */
bool guess_decode(struct guess *guess, struct piece *piece);
/* If `truth` stands between two blocks at exactly `start`, moves it on to where the guess ended,
 * but for its CRC and size, and returns true. */
bool guess_splice(struct guess *guess, struct block_start start, struct gunzip *truth);
/* After a splice: fills in the bytes that came from the window, and each chunk's CRC. */
void guess_resolve(struct guess *guess);
void guess_clear(struct guess *guess);
