#include "layer/record.h"

#include <endian.h>
#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

#define LITERAL UINT32_MAX

/* The record is zstd around a run of these, in little-endian. A literal's bytes follow it. */
struct step {
    uint32_t entry; /* or LITERAL */
    uint32_t size;
    uint64_t offset;
};

void record_content(struct zstd_file *record, size_t entry, uint64_t offset, size_t size)
{
    struct step step = {htole32((uint32_t)entry), htole32((uint32_t)size), htole64(offset)};

    zstd_file_add(record, &step, sizeof step);
}

void record_bytes(struct zstd_file *record, const void *data, size_t size)
{
    if (size == 0)
        return;
    record_content(record, LITERAL, 0, size);
    zstd_file_add(record, data, size);
}

struct replay {
    struct stream stream;
    const struct inventory *inventory;
    int layer;
    bool hollow;
    int record_fd;
    struct stream *record;
    struct slice unread; /* of the record */
    struct step step;    /* what is left of it */
    int file;            /* open on `file_entry` */
    const struct entry *file_entry;
};

/* Returns 1, or 0 if the record has ended, or -1. */
static int read_record(struct replay *replay, void *out, size_t size, struct error *err)
{
    for (struct slice *unread = &replay->unread; size > 0;) {
        if (unread->size == 0) {
            chunk_release(take_pointer(unread->chunk));

            int more = replay->record->read(replay->record, &unread->chunk, err);
            if (more <= 0)
                return more < 0 ? fail_within(err, "the layer's " RECORD) : 0;
            *unread = (struct slice){unread->chunk, unread->chunk->data, unread->chunk->size};
        }

        size_t part = smaller(size, unread->size);
        out = mempcpy(out, unread->data, part);
        unread->data += part;
        unread->size -= part;
        size -= part;
    }
    return 1;
}

static int read_content(struct replay *replay, uint8_t *out, size_t size, struct error *err)
{
    if (replay->step.entry >= replay->inventory->count)
        return fail(err, EBADMSG, "the layer's " RECORD " does not fit its " INVENTORY);

    const struct entry *entry = replay->inventory->items[replay->step.entry];
    if (replay->hollow)
        return 1;
    if (entry != replay->file_entry) {
        close_fd(&replay->file);
        if ((replay->file = entry_open(replay->layer, entry, O_RDONLY)) < 0)
            return fail_errno(err, "cannot read /%s", entry->path);
        replay->file_entry = entry;
    }

    ssize_t got = pread(replay->file, out, size, (off_t)replay->step.offset);
    if (got < 0)
        return fail_errno(err, "cannot read /%s", entry->path);
    return (size_t)got == size ? 1 : fail(err, EBADMSG, "/%s has been cut short", entry->path);
}

static int fill(struct replay *replay, struct chunk *chunk, struct error *err)
{
    struct step *step = &replay->step;
    int more = 1;

    while (more > 0 && chunk->size < CHUNK_SIZE) {
        if (step->size == 0) {
            if ((more = read_record(replay, step, sizeof *step, err)) <= 0)
                break;
            *step = (struct step){le32toh(step->entry), le32toh(step->size), le64toh(step->offset)};
        }

        uint8_t *out = chunk->data + chunk->size;
        uint32_t size = (uint32_t)smaller(step->size, CHUNK_SIZE - chunk->size);
        more = step->entry == LITERAL ? read_record(replay, out, size, err)
                                      : read_content(replay, out, size, err);
        if (more == 0)
            return fail(err, EBADMSG, "the layer's " RECORD " is cut short");
        chunk->size += size;
        step->size -= size;
        step->offset += size;
    }
    return more < 0 ? -1 : chunk->size > 0;
}

static int read_replay(struct stream *stream, struct chunk **out, struct error *err)
{
    struct chunk *chunk = chunk_new();
    int more = fill((struct replay *)stream, chunk, err);

    if (more > 0)
        *out = chunk;
    else
        chunk_release(chunk);
    return more;
}

static void close_replay(struct stream *stream)
{
    struct replay *replay = (struct replay *)stream;

    chunk_release(replay->unread.chunk);
    stream_close(&replay->record);
    close_fd(&replay->record_fd);
    close_fd(&replay->file);
    free(replay);
}

struct stream *record_replay(int layer, const struct inventory *inventory, bool hollow,
                             struct error *err)
{
    int fd = openat(layer, RECORD, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        error_set_errno(err, "cannot open the layer's " RECORD);
        return nullptr;
    }

    struct replay *replay = xmalloc(sizeof *replay);
    *replay = (struct replay){
        .stream = {read_replay, close_replay},
        .inventory = inventory,
        .layer = layer,
        .hollow = hollow,
        .record_fd = fd,
        .record = stream_from_zstd(stream_from_pipe(fd)),
        .file = -1,
    };
    return &replay->stream;
}
