/* This leans on fields of ISA-L's public inflate_state: unread bits are in read_in and
 * tmp_in_buffer, and between calls the window is the end of tmp_out_buffer. Should a release change
 * that, the member's CRC fails; no wrong byte gets through. */
#include "stream/guess.h"

#include <pthread.h>
#include <string.h>

#include "base/cleanup.h"
#include "stream/crc.h"

constexpr int TWIN_STEP = 128 << 10; /* of output, between looks at whether the twins agree */

static uint8_t made_up_windows[2][WINDOW_SIZE];

static void make_up_windows()
{
    for (unsigned i = 0; i < WINDOW_SIZE; i++) {
        made_up_windows[0][i] = (uint8_t)i;
        made_up_windows[1][i] = (uint8_t)(i >> 8 | (~i & 128));
    }
}

static void patch_bytes(uint8_t *bytes, const uint8_t *twin, size_t size, const uint8_t *window)
{
    for (size_t i = 0; i < size; i++) {
        uint8_t copied = window[bytes[i] | (twin[i] & 127) << 8];
        bytes[i] ^= (uint8_t)((bytes[i] ^ copied) & -(bytes[i] != twin[i]));
    }
}

static void patch(uint8_t *bytes, const uint8_t *twin, size_t size, const uint8_t *window)
{
    size_t done = 0;

    for (; done + 8 <= size; done += 8)
        if (memcmp(bytes + done, twin + done, 8) != 0)
            patch_bytes(bytes + done, twin + done, 8, window);
    patch_bytes(bytes + done, twin + done, size - done, window);
}

static void start_decoder(struct inflate_state *inflater, struct block_start start, uint8_t *window)
{
    isal_inflate_init(inflater);
    isal_inflate_set_dict(inflater, window, WINDOW_SIZE);
    inflater->read_in = start.bits;
    inflater->read_in_length = start.bit_count;
}

/* Inflates into one more chunk, until that is full or the piece or the member has ended. */
static bool fill_chunk(struct guess *guess, struct piece *piece, struct guessed_chunk *out)
{
    while (out->bytes->size < CHUNK_SIZE && piece->first < piece->count &&
           guess->first.block_state != ISAL_BLOCK_FINISH) {
        struct slice *input = &piece->slices[piece->first], before = *input;
        size_t start = out->bytes->size;
        size_t room = smaller(CHUNK_SIZE - start, guess->twinned ? TWIN_STEP : CHUNK_SIZE);

        if (!inflate_step(&guess->first, input, out->bytes, room))
            return false;
        if (out->bytes->size == start && input->size == before.size && before.size > 0)
            return false;
        if (guess->twinned) {
            inflate_step(&guess->second, &before, out->twin, room);
            guess->twinned = memcmp(guess->first.tmp_out_buffer, guess->second.tmp_out_buffer,
                                    (size_t)guess->first.tmp_out_valid) != 0;
        }
        if (input->size == 0 && out->bytes->size - start < room &&
            guess->first.block_state != ISAL_BLOCK_FINISH)
            piece->first++;
    }
    return true;
}

bool guess_decode(struct guess *guess, struct piece *piece)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_up_windows);
    start_decoder(&guess->first, piece->start, made_up_windows[0]);
    start_decoder(&guess->second, piece->start, made_up_windows[1]);
    guess->twinned = true;
    for (size_t used = 0; used < MAX_GUESS_CHUNKS && piece->first < piece->count &&
                          guess->first.block_state != ISAL_BLOCK_FINISH;) {
        struct guessed_chunk *out = &guess->chunks[guess->count++];

        *out = (struct guessed_chunk){chunk_new(), guess->twinned ? chunk_new() : nullptr};
        used += out->twin ? 2 : 1;
        if (!fill_chunk(guess, piece, out))
            return false;
        if (!out->twin) /* now, while it is in the cache */
            out->crc = crc_add(0, out->bytes->data, out->bytes->size);
    }
    return true;
}

bool guess_splice(struct guess *guess, struct block_start start, struct gunzip *truth)
{
    struct inflate_state *inflater = &truth->inflater;

    if (truth->phase != GUNZIP_BODY ||
        (inflater->block_state != ISAL_BLOCK_NEW_HDR && inflater->block_state != ISAL_BLOCK_HDR) ||
        8 * inflater->tmp_in_size + inflater->read_in_length != start.bit_count ||
        inflater->tmp_out_valid != inflater->tmp_out_processed ||
        inflater->tmp_out_valid < WINDOW_SIZE)
        return false;

    memcpy(guess->window, inflater->tmp_out_buffer + inflater->tmp_out_valid - WINDOW_SIZE,
           WINDOW_SIZE);
    *inflater = guess->first;
    if (guess->twinned)
        patch(inflater->tmp_out_buffer, guess->second.tmp_out_buffer,
              (size_t)inflater->tmp_out_valid, guess->window);
    return true;
}

void guess_resolve(struct guess *guess)
{
    for (size_t i = 0; i < guess->count && guess->chunks[i].twin; i++) {
        struct guessed_chunk *out = &guess->chunks[i];

        patch(out->bytes->data, out->twin->data, out->twin->size, guess->window);
        out->crc = crc_add(0, out->bytes->data, out->bytes->size);
        chunk_release(take_pointer(out->twin));
    }
}

void guess_clear(struct guess *guess)
{
    for (; guess->count > 0; guess->count--) {
        chunk_release(guess->chunks[guess->count - 1].bytes);
        chunk_release(guess->chunks[guess->count - 1].twin);
    }
}
