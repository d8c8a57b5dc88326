#include "stream/compress.h"

#include <endian.h>
#include <isa-l/igzip_lib.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "stream/crc.h"
#include "stream/threads.h"

/* ISA-L's level 3 takes more than twice as long, to save 2%. */
constexpr int GZIP_LEVEL = 2;
constexpr int GZIP_LEVEL_SPACE = ISAL_DEF_LVL2_DEFAULT;
constexpr int MAX_JOBS = 2 * MAX_CORES;

static struct budget in_flight = BUDGET_INITIALIZER;

/* What has become of one chunk. */
struct job {
    struct chunk *output[2]; /* the second is for data that grows */
    uint32_t crc;
    size_t size;
    int state; /* as the source's read() answered */
    bool is_done;
};

/* A thread's working memory. */
struct coder {
    struct isal_zstream deflater;
    uint8_t level_space[GZIP_LEVEL_SPACE];
    ZSTD_CCtx *zstd;
};

struct compressor {
    struct stream stream;
    enum compression compression;
    struct share share; /* a unit for each job */
    pthread_t threads[MAX_CORES];
    unsigned thread_count;

    pthread_mutex_t source_lock; /* for these four */
    struct stream *source;
    size_t taken;
    bool source_ended;
    struct error error;

    pthread_mutex_t lock; /* for each job's `is_done` */
    pthread_cond_t job_done;
    struct job jobs[MAX_JOBS];

    /* The reader's own. */
    size_t given;
    uint32_t crc;
    uint64_t size;
    bool has_begun, has_ended;
};

const char *compression_name(enum compression compression)
{
    return (const char *[]){"", "gzip", "zstd"}[compression];
}

enum compression compression_named(const char *name)
{
    return equal(name, "gzip")   ? COMPRESSION_GZIP
           : equal(name, "zstd") ? COMPRESSION_ZSTD
                                 : COMPRESSION_NONE;
}

/* Returns whether it has finished. A full flush ends on a byte, so more blocks can follow. */
static bool deflate_into(struct coder *coder, struct chunk *output)
{
    struct isal_zstream *deflater = &coder->deflater;

    deflater->next_out = output->data;
    deflater->avail_out = CHUNK_SIZE;
    if (isal_deflate(deflater) != COMP_OK)
        abort();
    output->size = CHUNK_SIZE - deflater->avail_out;
    return deflater->avail_in == 0 && deflater->internal_state.state == ZSTATE_NEW_HDR;
}

static void deflate_chunk(struct coder *coder, const struct chunk *input, struct job *job)
{
    struct isal_zstream *deflater = &coder->deflater;

    isal_deflate_init(deflater);
    deflater->level = GZIP_LEVEL;
    deflater->level_buf = coder->level_space;
    deflater->level_buf_size = sizeof coder->level_space;
    deflater->flush = FULL_FLUSH;
    deflater->next_in = input->data;
    deflater->avail_in = (uint32_t)input->size;
    if (!deflate_into(coder, job->output[0] = chunk_new()) &&
        !deflate_into(coder, job->output[1] = chunk_new()))
        abort();
    job->crc = crc_add(0, input->data, input->size);
}

static void zstd_chunk(struct coder *coder, const struct chunk *input, struct job *job)
{
    ZSTD_inBuffer in = {input->data, input->size, 0};
    size_t left = 1;

    if (!coder->zstd)
        coder->zstd = must_allocate(ZSTD_createCCtx());
    for (size_t i = 0; left > 0; i++) {
        if (i == LENGTH(job->output) || ZSTD_isError(left))
            abort(); /* out of memory */

        struct chunk *output = job->output[i] = chunk_new();
        ZSTD_outBuffer out = {output->data, CHUNK_SIZE, 0};
        left = ZSTD_compressStream2(coder->zstd, &out, &in, ZSTD_e_end);
        output->size = out.pos;
    }
}

/* Null once another thread has met the source's end. */
static struct job *take_job(struct compressor *self, struct chunk **input)
{
    struct job *job = nullptr;

    pthread_mutex_lock(&self->source_lock);
    if (!self->source_ended && share_take(&self->share)) {
        job = &self->jobs[self->taken++ % MAX_JOBS];
        job->state = self->source->read(self->source, input, &self->error);
        self->source_ended = job->state <= 0;
    }
    pthread_mutex_unlock(&self->source_lock);
    return job;
}

static void *work(void *argument)
{
    struct compressor *self = argument;
    autofree struct coder *coder = xcalloc(1, sizeof *coder);
    struct chunk *input;

    for (struct job *job; (job = take_job(self, &input));) {
        if (job->state > 0) {
            (self->compression == COMPRESSION_GZIP ? deflate_chunk : zstd_chunk)(coder, input, job);
            job->size = input->size;
            chunk_release(input);
        }
        pthread_mutex_lock(&self->lock);
        job->is_done = true;
        pthread_mutex_unlock(&self->lock);
        pthread_cond_signal(&self->job_done);
    }
    ZSTD_freeCCtx(coder->zstd);
    return nullptr;
}

static int give_bytes(struct chunk **chunk, const void *data, size_t size)
{
    chunk_add(*chunk = chunk_new(), data, size);
    return 1;
}

/* An empty last block, then gzip's trailer. */
static int give_gzip_end(const struct compressor *self, struct chunk **chunk)
{
    uint32_t trailer[] = {htole32(self->crc), htole32((uint32_t)self->size)};

    give_bytes(chunk, "\x03\x00", 2);
    chunk_add(*chunk, trailer, sizeof trailer);
    return 1;
}

static int read_compressor(struct stream *stream, struct chunk **chunk, struct error *err)
{
    static const uint8_t gzip_header[] = {0x1f, 0x8b, 8, [9] = 0xff};
    struct compressor *self = (struct compressor *)stream;
    struct job *job = &self->jobs[self->given % MAX_JOBS];
    bool is_gzip = self->compression == COMPRESSION_GZIP;

    if (is_gzip && !self->has_begun) {
        self->has_begun = true;
        return give_bytes(chunk, gzip_header, sizeof gzip_header);
    }
    pthread_mutex_lock(&self->lock);
    while (!job->is_done)
        pthread_cond_wait(&self->job_done, &self->lock);
    pthread_mutex_unlock(&self->lock);
    if (job->state < 0)
        return *err = self->error, -1;
    if (job->state == 0) {
        bool is_due = is_gzip && !self->has_ended;
        self->has_ended = true;
        return is_due ? give_gzip_end(self, chunk) : 0;
    }
    *chunk = job->output[0];
    job->output[0] = take_pointer(job->output[1]);
    if (!job->output[0]) {
        self->crc = crc_join(self->crc, job->crc, job->size);
        self->size += job->size;
        self->given++;
        job->is_done = false;
        share_give(&self->share);
    }
    return 1;
}

static void close_compressor(struct stream *stream)
{
    struct compressor *self = (struct compressor *)stream;

    share_close(&self->share);
    for (unsigned i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], nullptr);
    for (size_t i = 0; i < MAX_JOBS; i++) {
        chunk_release(self->jobs[i].output[0]);
        chunk_release(self->jobs[i].output[1]);
    }
    stream_close(&self->source);
    free(self);
}

struct stream *stream_compress(struct stream *source, enum compression compression)
{
    struct compressor *self = xmalloc(sizeof *self);

    *self = (struct compressor){
        .stream = {read_compressor, close_compressor},
        .compression = compression,
        .share = {&in_flight, 2 * idle_cores()},
        .thread_count = idle_cores(),
        .source_lock = PTHREAD_MUTEX_INITIALIZER,
        .source = source,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .job_done = PTHREAD_COND_INITIALIZER,
    };
    for (unsigned i = 0; i < self->thread_count; i++)
        self->threads[i] = thread_start("compress", work, self);
    return &self->stream;
}
