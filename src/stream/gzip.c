/* One gzip stream on many cores. Every worker goes round the same four steps:
 *
 *  1. Take the next piece of the input, which ends where a block seems to start.  (one at a time)
 *  2. Guess its output: see guess.h.                                              (all at once)
 *  3. Splice the guess on to the true decoder, if that ended at exactly its start. (in order)
 *  4. Hand on the output, and let the true decoder do whatever was not guessed.    (in order)
 *
 * A worker whose turn has come already skips the guess, so a slow network costs no extra work. */
#include "stream/gzip.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "stream/block_finder.h"
#include "stream/crc.h"
#include "stream/guess.h"
#include "stream/queue.h"
#include "stream/threads.h"

constexpr int PIECE_CHUNKS = MAX_PIECE_SLICES - 2;
constexpr int OUTPUT_CHUNKS = 24; /* evens out stretches of small files, which are slow to unpack */
constexpr int SEARCH_BYTES = 192 << 10; /* more than a block, for the common compressors */
constexpr int OUTPUT_GOAL = 11 << 20;   /* of one piece; with its twin that fits in a guess */

/* Pieces in flight, in all streams: several layers share the cores. */
static struct budget pieces_in_flight = BUDGET_INITIALIZER;

struct gzip {
    struct stream stream;
    struct queue output;
    struct share share;
    pthread_t workers[MAX_CORES];
    unsigned worker_count;
    atomic_size_t piece_goal; /* in compressed bytes */

    pthread_mutex_t input_lock; /* step 1 */
    struct stream *source;      /* Null after its end */
    struct slice carried;       /* the start of the next piece */
    struct block_start next_start;
    uint64_t taken;

    pthread_mutex_t turn_lock;
    pthread_cond_t turn_passed;
    uint64_t spliced, emitted; /* the pieces whose turn it is */
    bool stopped;

    struct gunzip truth;   /* step 3's, but its CRC and size are step 4's */
    struct chunk *filling; /* step 4's */
};

struct job {
    uint64_t number;
    struct piece piece;
    size_t size;
    int more; /* what the source said last: 1, 0 at its end, or -1 with `error` */
    struct error error;
};

static void add_slice(struct job *job, struct slice slice)
{
    job->piece.slices[job->piece.count++] = slice;
    job->size += slice.size;
}

/* Ends the piece at the first block start in `rest`, and carries the remainder over. */
static void cut_piece(struct gzip *gzip, struct job *job, struct slice rest)
{
    size_t bit = 0;
    bool found = find_block_start(rest.data, smaller(rest.size, SEARCH_BYTES), &bit);
    size_t head = found ? (bit + 7) / 8 : 0;

    gzip->next_start = (struct block_start){.found = found};
    if (found && bit % 8) {
        gzip->next_start.bit_count = (uint8_t)(8 - bit % 8);
        gzip->next_start.bits = (uint8_t)(rest.data[bit / 8] >> bit % 8);
    }
    add_slice(job, (struct slice){chunk_hold(rest.chunk), rest.data, head});
    gzip->carried = (struct slice){rest.chunk, rest.data + head, rest.size - head};
}

static void read_piece(struct gzip *gzip, struct job *job)
{
    /* A piece with no known start holds up the others while it is decoded, so it is short. */
    size_t goal = gzip->next_start.found ? gzip->piece_goal : 1;
    struct chunk *chunk;

    *job = (struct job){.number = gzip->taken++, .piece.start = gzip->next_start};
    if (gzip->carried.chunk)
        add_slice(job, gzip->carried);
    gzip->carried.chunk = nullptr;
    while ((job->more = gzip->source->read(gzip->source, &chunk, &job->error)) > 0) {
        struct slice whole = {chunk, chunk->data, chunk->size};

        if (gzip->worker_count > 1 && (job->size >= goal || job->piece.count > PIECE_CHUNKS)) {
            cut_piece(gzip, job, whole);
            return;
        }
        add_slice(job, whole);
        if (gzip->worker_count == 1)
            return;
    }
    stream_close(&gzip->source);
}

static bool take_job(struct gzip *gzip, struct job *job)
{
    pthread_mutex_lock(&gzip->input_lock);
    bool taken = gzip->source && share_take(&gzip->share);
    if (taken)
        read_piece(gzip, job);
    pthread_mutex_unlock(&gzip->input_lock);
    return taken;
}

static bool is_turn(struct gzip *gzip, const uint64_t *turn, uint64_t number, bool wait)
{
    pthread_mutex_lock(&gzip->turn_lock);
    while (wait && *turn != number && !gzip->stopped)
        pthread_cond_wait(&gzip->turn_passed, &gzip->turn_lock);

    bool come = *turn == number && !gzip->stopped;
    pthread_mutex_unlock(&gzip->turn_lock);
    return come;
}

static void pass_turn(struct gzip *gzip, uint64_t *turn)
{
    pthread_mutex_lock(&gzip->turn_lock);
    ++*turn;
    pthread_mutex_unlock(&gzip->turn_lock);
    pthread_cond_broadcast(&gzip->turn_passed);
}

static void stop(struct gzip *gzip)
{
    pthread_mutex_lock(&gzip->turn_lock);
    gzip->stopped = true;
    pthread_mutex_unlock(&gzip->turn_lock);
    pthread_cond_broadcast(&gzip->turn_passed);
    share_close(&gzip->share);
}

/* Takes the reference to a chunk, which may be null or empty. */
static int emit(struct gzip *gzip, struct chunk *chunk, struct error *err)
{
    if (!chunk || chunk->size == 0)
        chunk_release(chunk);
    else if (!queue_push(&gzip->output, chunk))
        return fail(err, ECANCELED, "cancelled");
    return 0;
}

static int emit_guess(struct gzip *gzip, struct guess *guess, struct error *err)
{
    if (emit(gzip, take_pointer(gzip->filling), err) < 0)
        return -1;
    for (size_t i = 0; i < guess->count; i++) {
        struct guessed_chunk *out = &guess->chunks[i];

        gzip->truth.crc = crc_join(gzip->truth.crc, out->crc, out->bytes->size);
        gzip->truth.size += out->bytes->size;
        if (emit(gzip, take_pointer(out->bytes), err) < 0)
            return -1;
    }
    return 0;
}

static int decode_serially(struct gzip *gzip, struct piece *piece, struct error *err)
{
    while (piece->first < piece->count) {
        if (!gzip->filling)
            gzip->filling = chunk_new();
        if (gunzip_decode(&gzip->truth, &piece->slices[piece->first], gzip->filling, err) < 0)
            return -1;
        if (gzip->filling->size < CHUNK_SIZE)
            piece->first++;
        else if (emit(gzip, take_pointer(gzip->filling), err) < 0)
            return -1;
    }
    return 0;
}

/* Sizes later pieces by how much this one grew. */
static void adjust_piece_goal(struct gzip *gzip, size_t input, size_t output_chunks)
{
    size_t goal = input / output_chunks * (OUTPUT_GOAL / CHUNK_SIZE);

    gzip->piece_goal = smaller(goal, PIECE_CHUNKS * CHUNK_SIZE) - smaller(goal, CHUNK_SIZE) + 1;
}

/* Steps 2 to 4. Returns 1 to go on; the stream's end or failure is reported by whoever meets it. */
static int do_job(struct gzip *gzip, struct job *job, struct guess *guess, struct error *err)
{
    struct piece rest = job->piece;
    bool guessed = rest.start.found && !is_turn(gzip, &gzip->spliced, job->number, false) &&
                   guess_decode(guess, &rest);

    if (guessed)
        adjust_piece_goal(gzip, job->size,
                          rest.first < rest.count ? 4 * MAX_GUESS_CHUNKS : guess->count);
    if (!is_turn(gzip, &gzip->spliced, job->number, true))
        return 1;
    if (!guessed || !guess_splice(guess, rest.start, &gzip->truth)) {
        guess_clear(guess);
        rest = job->piece;
    }

    bool needs_truth = rest.first < rest.count || job->more <= 0;
    if (!needs_truth)
        pass_turn(gzip, &gzip->spliced);
    guess_resolve(guess);
    if (!is_turn(gzip, &gzip->emitted, job->number, true))
        return 1;
    if ((guess->count > 0 && emit_guess(gzip, guess, err) < 0) ||
        decode_serially(gzip, &rest, err) < 0)
        return -1;
    if (job->more < 0)
        return *err = job->error, -1;
    if (job->more == 0)
        return gunzip_end(&gzip->truth, err) < 0 ? -1
                                                 : emit(gzip, take_pointer(gzip->filling), err);
    if (needs_truth)
        pass_turn(gzip, &gzip->spliced);
    pass_turn(gzip, &gzip->emitted);
    return 1;
}

static void *work(void *argument)
{
    struct gzip *gzip = argument;
    autofree struct guess *guess = xcalloc(1, sizeof *guess);
    struct error error;
    struct job job;

    while (take_job(gzip, &job)) {
        int more = do_job(gzip, &job, guess, &error);

        guess_clear(guess);
        for (size_t i = 0; i < job.piece.count; i++)
            chunk_release(job.piece.slices[i].chunk);
        share_give(&gzip->share);
        if (more <= 0) {
            stop(gzip);
            queue_finish(&gzip->output, more < 0 ? &error : nullptr);
        }
    }
    return nullptr;
}

static int read_gzip(struct stream *stream, struct chunk **chunk, struct error *err)
{
    return queue_pop(&((struct gzip *)stream)->output, chunk, err);
}

static void close_gzip(struct stream *stream)
{
    struct gzip *gzip = (struct gzip *)stream;

    stop(gzip);
    queue_abandon(&gzip->output);
    for (unsigned i = 0; i < gzip->worker_count; i++)
        pthread_join(gzip->workers[i], nullptr);
    queue_clear(&gzip->output);
    chunk_release(gzip->carried.chunk);
    chunk_release(gzip->filling);
    stream_close(&gzip->source);
    free(gzip);
}

struct stream *stream_from_gzip(struct stream *source, unsigned threads)
{
    struct gzip *gzip = xmalloc(sizeof *gzip);

    *gzip = (struct gzip){
        .stream = {read_gzip, close_gzip},
        .share = {&pieces_in_flight, threads},
        .worker_count = threads,
        .piece_goal = CHUNK_SIZE,
        .input_lock = PTHREAD_MUTEX_INITIALIZER,
        .source = source,
        .turn_lock = PTHREAD_MUTEX_INITIALIZER,
        .turn_passed = PTHREAD_COND_INITIALIZER,
    };
    queue_init(&gzip->output, OUTPUT_CHUNKS);
    for (unsigned i = 0; i < threads; i++)
        gzip->workers[i] = thread_start("inflate", work, gzip);
    return &gzip->stream;
}
