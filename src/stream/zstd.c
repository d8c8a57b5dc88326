#include "stream/zstd.h"

#include <fcntl.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"

struct unzstd {
    struct stream stream;
    struct stream *source;
    ZSTD_DCtx *context;
    struct chunk *input;
    ZSTD_inBuffer in;
    bool inside_frame, drained; /* drained: zstd holds no output back */
};

/* Returns as a stream's read() does. */
static int fill(struct unzstd *self, ZSTD_outBuffer *out, struct error *err)
{
    while (out->pos < out->size) {
        if (self->in.pos == self->in.size && self->drained) {
            chunk_release(take_pointer(self->input));

            int more = self->source->read(self->source, &self->input, err);
            if (more == 0 && self->inside_frame)
                return fail(err, EBADMSG, "the zstd data is cut short");
            if (more <= 0)
                return more < 0 ? -1 : out->pos > 0;
            self->in = (ZSTD_inBuffer){self->input->data, self->input->size, 0};
        }

        size_t hint = ZSTD_decompressStream(self->context, out, &self->in);
        if (ZSTD_isError(hint))
            return fail(err, EBADMSG, "cannot decode the zstd data: %s", ZSTD_getErrorName(hint));
        self->inside_frame = hint != 0;
        self->drained = hint == 0 || out->pos < out->size;
    }
    return 1;
}

static int read_unzstd(struct stream *stream, struct chunk **chunk, struct error *err)
{
    struct chunk *output = chunk_new();
    ZSTD_outBuffer out = {output->data, CHUNK_SIZE, 0};
    int more = fill((struct unzstd *)stream, &out, err);

    output->size = out.pos;
    if (more > 0)
        *chunk = output;
    else
        chunk_release(output);
    return more;
}

static void close_unzstd(struct stream *stream)
{
    struct unzstd *self = (struct unzstd *)stream;

    chunk_release(self->input);
    ZSTD_freeDCtx(self->context);
    stream_close(&self->source);
    free(self);
}

struct stream *stream_from_zstd(struct stream *source)
{
    struct unzstd *self = xmalloc(sizeof *self);

    *self = (struct unzstd){
        .stream = {read_unzstd, close_unzstd},
        .source = source,
        .context = must_allocate(ZSTD_createDCtx()),
        .drained = true,
    };
    return &self->stream;
}

int zstd_file_create(struct zstd_file *file, int dir, const char *name, struct error *err)
{
    int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_errno(err, "cannot write the %s", name);
    *file = (struct zstd_file){must_allocate(ZSTD_createCCtx()), name, fd};
    ZSTD_CCtx_setParameter(file->context, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(file->context, ZSTD_c_checksumFlag, 1);
    return 0;
}

static void compress(struct zstd_file *file, ZSTD_inBuffer in, ZSTD_EndDirective directive)
{
    for (bool done = false; !done && !file->error;) {
        char bytes[32768];
        ZSTD_outBuffer out = {bytes, sizeof bytes, 0};
        size_t left = ZSTD_compressStream2(file->context, &out, &in, directive);

        if (ZSTD_isError(left))
            file->error = ENOMEM;
        else if (fd_write_all(file->fd, bytes, out.pos) < 0)
            file->error = errno;
        done = directive == ZSTD_e_end ? left == 0 : in.pos == in.size;
    }
}

void zstd_file_add(struct zstd_file *file, const void *data, size_t size)
{
    compress(file, (ZSTD_inBuffer){data, size, 0}, ZSTD_e_continue);
}

int zstd_file_finish(struct zstd_file *file, struct error *err)
{
    compress(file, (ZSTD_inBuffer){"", 0, 0}, ZSTD_e_end);
    errno = file->error;
    return file->error ? fail_errno(err, "cannot write the %s", file->name) : 0;
}

void zstd_file_clear(struct zstd_file *file)
{
    if (file->context)
        close_fd(&file->fd);
    ZSTD_freeCCtx(take_pointer(file->context));
}
