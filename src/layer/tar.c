#include "layer/tar.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "layer/record.h"

constexpr int BLOCK = 512;
/* What a recorded tar may hold besides content: so much, and so much more for each entry. */
constexpr int OVERHEAD_LIMIT = 64 << 20;
constexpr int OVERHEAD_LIMIT_EACH = 16 << 10;

static const uint8_t missing_padding[BLOCK];

static void record_up_to(struct tar *tar, size_t end)
{
    if (tar->record)
        record_bytes(tar->record, tar->chunk->data + tar->recorded, end - tar->recorded);
    tar->recorded = end;
}

static int advance(struct tar *tar, struct error *err)
{
    if (tar->chunk)
        record_up_to(tar, tar->chunk->size);
    chunk_release(take_pointer(tar->chunk));
    tar->recorded = 0;
    if (tar->record &&
        tar->size - tar->content_size > OVERHEAD_LIMIT + tar->headers * OVERHEAD_LIMIT_EACH)
        return fail(err, EFBIG, "the tar holds %s that belong to no file, which is past the limit",
                    format_size(tar->size - tar->content_size).text);

    int more = tar->ended ? 0 : tar->source->read(tar->source, &tar->chunk, err);
    tar->ended = more == 0;
    if (more > 0 && (tar->size += tar->chunk->size) > tar->size_limit)
        return fail(err, EFBIG, "it unpacks to more than the limit of %s",
                    format_size(tar->size_limit).text);
    return more;
}

static la_ssize_t supply(struct archive *, void *context, const void **data)
{
    struct tar *tar = context;
    bool had_ended = tar->ended;
    int more = advance(tar, &tar->error);

    tar->failed = more < 0;
    if (more > 0) {
        *data = tar->chunk->data;
        return (la_ssize_t)tar->chunk->size;
    }
    /* Some tools end a layer with the last file's last byte, and Go's reader takes that. */
    *data = missing_padding;
    return more < 0 || had_ended ? more : (la_ssize_t)(-tar->size % BLOCK);
}

static la_int64_t skip(struct archive *, void *context, la_int64_t size)
{
    struct tar *tar = context;
    uint64_t skipped = tar->source->skip(tar->source, (uint64_t)size);

    tar->size += skipped;
    return (la_int64_t)skipped;
}

static int report(struct tar *tar, struct error *err)
{
    const char *cause = archive_error_string(tar->archive);

    if (tar->failed)
        return *err = tar->error, -1;
    if (tar->ended && tar->headers > 0)
        return fail(err, EBADMSG, "the tar is cut short");
    return fail(err, EBADMSG, "not a valid tar: %s", cause ? cause : "it is damaged");
}

int tar_open(struct tar *tar, struct stream *source, struct zstd_file *record, uint64_t size_limit,
             struct error *err)
{
    *tar = (struct tar){archive_read_new(), source, record, size_limit};
    archive_read_support_format_tar(tar->archive);
    archive_read_support_format_empty(tar->archive);
    if (archive_read_open2(tar->archive, tar, nullptr, supply,
                           source->skip && !record ? skip : nullptr, nullptr) != ARCHIVE_OK)
        return report(tar, err);
    return 0;
}

int tar_next(struct tar *tar, struct archive_entry **header, struct error *err)
{
    int status = archive_read_next_header(tar->archive, header);

    if (status == ARCHIVE_EOF && !tar->failed)
        return 0;
    /* In the C locale, libarchive warns about names that are not ASCII, and keeps their bytes. */
    if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) || !archive_entry_pathname(*header))
        return report(tar, err);
    tar->headers++;
    return 1;
}

int tar_next_piece(struct tar *tar, size_t entry, struct slice *piece, uint64_t *offset,
                   struct error *err)
{
    const void *data;
    la_int64_t position;
    size_t size;

    do {
        int status = archive_read_data_block(tar->archive, &data, &size, &position);
        if (status == ARCHIVE_EOF)
            return 0;
        if (status != ARCHIVE_OK ||
            (size > 0 && tar->ended &&
             (uint64_t)archive_filter_bytes(tar->archive, 0) + size > tar->size))
            return report(tar, err);
    } while (size == 0);

    uintptr_t start = tar->chunk ? (uintptr_t)data - (uintptr_t)tar->chunk->data : UINTPTR_MAX;
    *offset = (uint64_t)position;
    tar->content_size += size;
    if (start < CHUNK_SIZE && start >= tar->recorded) {
        record_up_to(tar, start);
        if (tar->record)
            record_content(tar->record, entry, *offset, size);
        tar->recorded += size;
        *piece = (struct slice){tar->chunk, tar->chunk->data + start, size};
        return 1;
    }

    /* Where a header spans two chunks, libarchive copies it and a little more. The record keeps
     * those few bytes itself. */
    chunk_release(tar->spare);
    tar->spare = chunk_new();
    *piece = (struct slice){tar->spare, tar->spare->data, size};
    if (chunk_add(tar->spare, data, size) < size)
        return fail(err, EFBIG, "a header in the tar is larger than the limit");
    return 1;
}

int tar_finish(struct tar *tar, struct error *err)
{
    int more;

    while ((more = advance(tar, err)) > 0)
        continue;
    return more;
}

void tar_clear(struct tar *tar)
{
    archive_read_free(take_pointer(tar->archive));
    chunk_release(take_pointer(tar->chunk));
    chunk_release(take_pointer(tar->spare));
}
