#include "layer/unpack.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "layer/record.h"
#include "layer/tar.h"
#include "layer/writers.h"
#include "stream/threads.h"

constexpr int PREALLOCATE_FROM = 1 << 20;

/* Blocks taken in one go are faster to fill, and a file that cannot fit is refused at once. */
static int reserve(int fd, struct archive_entry *header, const struct entry *entry)
{
    if (archive_entry_sparse_count(header) > 0)
        return ftruncate(fd, (off_t)entry->size);
    if (entry->size < PREALLOCATE_FROM || fallocate(fd, 0, 0, (off_t)entry->size) == 0)
        return 0;
    return errno == EOPNOTSUPP ? 0 : -1;
}

static int unpack_file(struct builder *builder, struct tar *tar, struct archive_entry *header,
                       struct writers *writers, struct error *err)
{
    autoclose int fd = builder_create_file(builder, header, err);

    if (fd < 0)
        return -1;

    size_t index = builder->inventory.count - 1;
    struct entry *entry = builder->inventory.items[index];
    if (entry->size > tar->size_limit)
        return fail(err, EFBIG, "/%s is larger than the limit of %s", entry->path,
                    format_size(tar->size_limit).text);
    if (reserve(fd, header, entry) < 0)
        return fail_errno(err, "cannot write /%s (%s)", entry->path, format_size(entry->size).text);

    struct open_file *file = writers_open(take_fd(&fd), entry);
    struct slice piece;
    uint64_t offset, end = 0;
    int more;
    while ((more = tar_next_piece(tar, index, &piece, &offset, err)) > 0) {
        if (offset < end || offset > entry->size || piece.size > entry->size - offset)
            more = fail(err, EBADMSG, "the sparse map of /%s is not valid", entry->path);
        if (more < 0 || (more = writers_add(writers, file, piece, offset, err)) < 0)
            break;
        end = offset + piece.size;
    }
    writers_close(writers, file);
    return more;
}

static int unpack_entries(struct builder *builder, struct tar *tar, struct writers *writers,
                          struct error *err)
{
    struct archive_entry *header;
    int more;

    while ((more = tar_next(tar, &header, err)) > 0) {
        if (tar->headers > MAX_ENTRIES)
            return fail(err, EFBIG, "it has more than the limit of %d entries", MAX_ENTRIES);
        if ((header_is_file(header) ? unpack_file(builder, tar, header, writers, err)
                                    : builder_add_other(builder, header, err)) < 0)
            return -1;
    }
    return more < 0 ? -1 : tar_finish(tar, err);
}

int unpack(struct builder *builder, struct stream *source, uint64_t size_limit, uint64_t *size,
           struct error *err)
{
    AUTO(zstd_file) record = {};
    AUTO(tar) tar = {};
    struct error later;

    if (zstd_file_create(&record, builder->layer, RECORD, err) < 0 ||
        tar_open(&tar, source, &record, size_limit, err) < 0)
        return -1;

    struct writers *writers = writers_start((idle_cores() + 2) / 4);
    int result = unpack_entries(builder, &tar, writers, err);
    if (writers_finish(writers, result < 0 ? &later : err) < 0 || result < 0)
        return -1;
    builder_end_entries(builder);
    *size = tar.size;
    return zstd_file_finish(&record, err);
}
