#include "layer/writers.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "layer/write.h"
#include "stream/crc.h"
#include "stream/threads.h"

constexpr int MAX_TASKS = 512; /* each may keep a file open */
constexpr int MAX_QUEUED_BYTES = 48 << 20;
/* Waking a thread costs more than writing a small file, so they are woken for this much. */
constexpr int BATCH_TASKS = 16;
constexpr int BATCH_BYTES = 256 << 10;

struct open_file {
    int fd;
    struct entry *entry;
    atomic_uint references;
};

struct task {
    struct open_file *file;
    struct slice piece; /* empty to close the file */
    uint64_t offset;
};

struct writers {
    pthread_t threads[MAX_CORES];
    unsigned thread_count;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_room;
    struct task tasks[MAX_TASKS];
    size_t first, count, queued_bytes;
    bool finishing;
    atomic_bool failed;
    struct error error;
};

static void note_failure(struct writers *writers, const struct open_file *file)
{
    pthread_mutex_lock(&writers->lock);
    if (!writers->failed)
        error_set_errno(&writers->error, "cannot write /%s", file->entry->path);
    writers->failed = true;
    pthread_mutex_unlock(&writers->lock);
}

static void perform(struct writers *writers, struct task task)
{
    struct open_file *file = task.file;
    struct entry *entry = file->entry;

    if (task.piece.size > 0 && !writers->failed) {
        entry->checksum ^= checksum_of_piece(task.piece.data, task.piece.size,
                                             entry->size - task.offset - task.piece.size);
        if (write_piece(file->fd, task.piece, task.offset) < 0)
            note_failure(writers, file);
    }
    chunk_release(task.piece.chunk);
    if (--file->references > 0)
        return;
    if (fchmod(file->fd, entry->mode) < 0 ||
        futimens(file->fd, (struct timespec[]){entry->mtime, entry->mtime}) < 0)
        note_failure(writers, file);
    close(file->fd);
    free(file);
}

/* Waits for tasks. Returns how many it took: none only at the end. */
static size_t take_batch(struct writers *writers, struct task batch[BATCH_TASKS])
{
    size_t count = 0, bytes = 0;

    pthread_mutex_lock(&writers->lock);
    while (writers->count == 0 && !writers->finishing)
        pthread_cond_wait(&writers->has_work, &writers->lock);
    for (; writers->count > 0 && count < BATCH_TASKS && bytes < BATCH_BYTES; count++) {
        batch[count] = writers->tasks[writers->first];
        bytes += batch[count].piece.size;
        writers->first = (writers->first + 1) % MAX_TASKS;
        writers->count--;
    }
    writers->queued_bytes -= bytes;
    pthread_mutex_unlock(&writers->lock);
    pthread_cond_signal(&writers->has_room);
    return count;
}

static void *work(void *argument)
{
    struct task batch[BATCH_TASKS];

    for (size_t count; (count = take_batch(argument, batch)) > 0;)
        for (size_t i = 0; i < count; i++)
            perform(argument, batch[i]);
    return nullptr;
}

static void submit(struct writers *writers, struct task task)
{
    if (writers->thread_count == 0) {
        perform(writers, task);
        return;
    }
    pthread_mutex_lock(&writers->lock);
    while (writers->count == MAX_TASKS || writers->queued_bytes >= MAX_QUEUED_BYTES)
        pthread_cond_wait(&writers->has_room, &writers->lock);
    writers->tasks[(writers->first + writers->count++) % MAX_TASKS] = task;
    writers->queued_bytes += task.piece.size;

    bool worth_waking = writers->count >= BATCH_TASKS || writers->queued_bytes >= BATCH_BYTES;
    pthread_mutex_unlock(&writers->lock);
    if (worth_waking)
        pthread_cond_signal(&writers->has_work);
}

struct writers *writers_start(unsigned threads)
{
    struct writers *writers = xmalloc(sizeof *writers);

    *writers = (struct writers){
        .thread_count = threads,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .has_room = PTHREAD_COND_INITIALIZER,
    };
    for (unsigned i = 0; i < threads; i++)
        writers->threads[i] = thread_start("write", work, writers);
    return writers;
}

struct open_file *writers_open(int fd, struct entry *entry)
{
    struct open_file *file = xmalloc(sizeof *file);

    *file = (struct open_file){fd, entry, 1};
    return file;
}

int writers_add(struct writers *writers, struct open_file *file, struct slice piece,
                uint64_t offset, struct error *err)
{
    file->references++;
    chunk_hold(piece.chunk);
    submit(writers, (struct task){file, piece, offset});
    return writers->failed ? (*err = writers->error, -1) : 0;
}

void writers_close(struct writers *writers, struct open_file *file)
{
    submit(writers, (struct task){.file = file});
}

int writers_finish(struct writers *writers, struct error *err)
{
    pthread_mutex_lock(&writers->lock);
    writers->finishing = true;
    pthread_mutex_unlock(&writers->lock);
    pthread_cond_broadcast(&writers->has_work);
    for (unsigned i = 0; i < writers->thread_count; i++)
        pthread_join(writers->threads[i], nullptr);

    int result = writers->failed ? (*err = writers->error, -1) : 0;
    free(writers);
    return result;
}
