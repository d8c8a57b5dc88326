#include "stream/gunzip.h"

#include <errno.h>
#include <string.h>

#include "stream/crc.h"

#define DAMAGED "the gzip data is damaged: "

/* The header's flag that each optional part depends on. */
static const uint8_t flag_of_phase[GUNZIP_BODY] = {
    [GUNZIP_EXTRA_SIZE] = 4, [GUNZIP_EXTRA] = 4,      [GUNZIP_NAME] = 8,
    [GUNZIP_COMMENT] = 16,   [GUNZIP_HEADER_CRC] = 2,
};

bool inflate_step(struct inflate_state *inflater, struct slice *input, struct chunk *output,
                  size_t room)
{
    inflater->next_in = input->data;
    inflater->avail_in = (uint32_t)input->size;
    inflater->next_out = output->data + output->size;
    inflater->avail_out = (uint32_t)room;

    bool valid = isal_inflate(inflater) == ISAL_DECOMP_OK;
    input->data = inflater->next_in;
    input->size = inflater->avail_in;
    output->size += room - inflater->avail_out;
    return valid;
}

static void enter_next_part(struct gunzip *gunzip)
{
    gunzip->field_size = 0;
    do
        gunzip->phase++;
    while (gunzip->phase < GUNZIP_BODY &&
           (!(gunzip->flags & flag_of_phase[gunzip->phase]) ||
            (gunzip->phase == GUNZIP_EXTRA && gunzip->extra_size == 0)));
    if (gunzip->phase == GUNZIP_BODY) {
        isal_inflate_init(&gunzip->inflater);
        gunzip->crc = 0;
        gunzip->size = 0;
    }
}

static uint32_t little_endian(const uint8_t *bytes, size_t count)
{
    uint32_t value = 0;

    while (count-- > 0)
        value = value << 8 | bytes[count];
    return value;
}

/* Adds a byte to a field of `size` bytes, and says whether that completes it. */
static bool fill_field(struct gunzip *gunzip, uint8_t byte, size_t size)
{
    gunzip->field[gunzip->field_size++] = byte;
    return gunzip->field_size == size;
}

static int take_framing_byte(struct gunzip *gunzip, uint8_t byte, struct error *err)
{
    bool complete = false;

    if (gunzip->phase == GUNZIP_HEADER && gunzip->field_size == 0 && byte == 0)
        gunzip->phase = GUNZIP_PADDING;
    switch (gunzip->phase) {
    case GUNZIP_HEADER:
        complete = fill_field(gunzip, byte, 10);
        gunzip->flags = gunzip->field[3];
        if (complete && (memcmp(gunzip->field, "\x1f\x8b\x08", 3) != 0 || gunzip->flags > 31))
            return fail(err, EBADMSG, DAMAGED "a member has no valid header");
        break;
    case GUNZIP_EXTRA_SIZE:
    case GUNZIP_HEADER_CRC:
        complete = fill_field(gunzip, byte, 2);
        gunzip->extra_size = little_endian(gunzip->field, 2);
        break;
    case GUNZIP_EXTRA:
        complete = --gunzip->extra_size == 0;
        break;
    case GUNZIP_NAME:
    case GUNZIP_COMMENT:
        complete = byte == 0;
        break;
    case GUNZIP_TRAILER:
        if (!fill_field(gunzip, byte, 8))
            break;
        if (little_endian(gunzip->field, 4) != gunzip->crc ||
            little_endian(gunzip->field + 4, 4) != (uint32_t)gunzip->size)
            return fail(err, EBADMSG, DAMAGED "its checksum does not match");
        gunzip->phase = GUNZIP_HEADER;
        gunzip->field_size = 0;
        break;
    default:
        if (byte != 0)
            return fail(err, EBADMSG, DAMAGED "other data follows its end");
    }
    if (complete)
        enter_next_part(gunzip);
    return 0;
}

/* ISA-L reads up to 8 bytes ahead, which belong to the trailer. */
static int leave_body(struct gunzip *gunzip, struct error *err)
{
    int bits = gunzip->inflater.read_in_length;
    uint64_t ahead = gunzip->inflater.read_in >> bits % 8;

    enter_next_part(gunzip);
    for (; bits >= 8; bits -= 8, ahead >>= 8)
        if (take_framing_byte(gunzip, (uint8_t)ahead, err) < 0)
            return -1;
    return 0;
}

int gunzip_decode(struct gunzip *gunzip, struct slice *input, struct chunk *output,
                  struct error *err)
{
    while (output->size < CHUNK_SIZE) {
        if (gunzip->phase == GUNZIP_BODY) {
            size_t start = output->size, offered = input->size;

            if (!inflate_step(&gunzip->inflater, input, output, CHUNK_SIZE - start))
                return fail(err, EBADMSG, DAMAGED "it holds an invalid block");
            gunzip->crc = crc_add(gunzip->crc, output->data + start, output->size - start);
            gunzip->size += output->size - start;
            if (gunzip->inflater.block_state == ISAL_BLOCK_FINISH) {
                if (leave_body(gunzip, err) < 0)
                    return -1;
            } else if (output->size == start && input->size == offered) {
                return offered ? fail(err, EBADMSG, DAMAGED "it holds an invalid block") : 0;
            }
        } else if (input->size == 0) {
            break;
        } else {
            input->size--;
            if (take_framing_byte(gunzip, *input->data++, err) < 0)
                return -1;
        }
    }
    return 0;
}

int gunzip_end(const struct gunzip *gunzip, struct error *err)
{
    if (gunzip->phase == GUNZIP_PADDING ||
        (gunzip->phase == GUNZIP_HEADER && gunzip->field_size == 0))
        return 0;
    return fail(err, EBADMSG, "the gzip data is cut short");
}
