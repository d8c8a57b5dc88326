/* Threads that fill files which another thread has made. They see descriptors, never names. */
#pragma once

#include "layer/inventory.h"
#include "stream/stream.h"

struct writers;
struct open_file;

/* With no threads, the caller's own does the work. */
struct writers *writers_start(unsigned threads);
/* Takes `fd`. When the file is full it gets the entry's mode and time, and the entry a checksum. */
struct open_file *writers_open(int fd, struct entry *entry);
/* Waits while much is queued. It reports the first failure of any write so far. */
int writers_add(struct writers *writers, struct open_file *file, struct slice piece,
                uint64_t offset, struct error *err);
/* Says that no more pieces will come. */
void writers_close(struct writers *writers, struct open_file *file);
/* Waits for every write, and frees the writers. */
int writers_finish(struct writers *writers, struct error *err);
