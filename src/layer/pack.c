#include "layer/pack.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "stream/queue.h"
#include "stream/threads.h"

constexpr int WRITE_AHEAD = 4;

struct packer {
    struct stream stream;
    pack_function *pack;
    void *context;
    struct chunk *chunk; /* that is being filled */
    struct queue queue;
    pthread_t thread;
};

static la_ssize_t take_bytes(struct archive *, void *context, const void *data, size_t size)
{
    struct packer *packer = context;

    if (!packer->chunk)
        packer->chunk = chunk_new();
    size = chunk_add(packer->chunk, data, size);
    if (packer->chunk->size == CHUNK_SIZE &&
        !queue_push(&packer->queue, take_pointer(packer->chunk)))
        return -1;
    return (la_ssize_t)size;
}

static int report(struct archive *tar, struct error *err)
{
    const char *cause = archive_error_string(tar);

    return fail(err, EIO, "cannot write the tar: %s", cause ? cause : "its reader has gone");
}

/* In the C locale, libarchive warns about names that are not ASCII, and keeps their bytes. */
int pack_header(struct archive *tar, struct archive_entry *header, struct error *err)
{
    return archive_write_header(tar, header) >= ARCHIVE_WARN ? 0 : report(tar, err);
}

int pack_content(struct archive *tar, const void *data, size_t size, struct error *err)
{
    return size == 0 || archive_write_data(tar, data, size) >= 0 ? 0 : report(tar, err);
}

static void *run_packer(void *argument)
{
    struct packer *packer = argument;
    struct archive *tar = must_allocate(archive_write_new());
    struct error error;

    archive_write_set_format_pax_restricted(tar);
    archive_write_set_options(tar, "xattrheader=SCHILY"); /* as Docker reads them */
    archive_write_set_bytes_per_block(tar, 0);
    archive_write_open(tar, packer, nullptr, take_bytes, nullptr);

    int result = packer->pack(tar, packer->context, &error);
    if (result == 0 && archive_write_close(tar) != ARCHIVE_OK)
        result = report(tar, &error);
    if (result == 0 && packer->chunk && packer->chunk->size > 0)
        queue_push(&packer->queue, take_pointer(packer->chunk));
    queue_finish(&packer->queue, result < 0 ? &error : nullptr);
    archive_write_free(tar);
    return nullptr;
}

static int read_packer(struct stream *stream, struct chunk **chunk, struct error *err)
{
    return queue_pop(&((struct packer *)stream)->queue, chunk, err);
}

static void close_packer(struct stream *stream)
{
    struct packer *packer = (struct packer *)stream;

    queue_abandon(&packer->queue);
    pthread_join(packer->thread, nullptr);
    queue_clear(&packer->queue);
    chunk_release(packer->chunk);
    free(packer);
}

struct stream *stream_from_packer(pack_function *pack, void *context)
{
    struct packer *packer = xmalloc(sizeof *packer);

    *packer = (struct packer){{read_packer, close_packer}, pack, context};
    queue_init(&packer->queue, WRITE_AHEAD);
    packer->thread = thread_start("pack", run_packer, packer);
    return &packer->stream;
}
