/* zstd: for layers, and for the store's own records. */
#pragma once

#include "stream/stream.h"

/* Takes any number of frames, skippable ones too, with windows of up to 128 MiB. */
struct stream *stream_from_zstd(struct stream *source);

/* Compresses into a new file. A failure is kept, and reported at the end. */
struct zstd_file {
    struct ZSTD_CCtx_s *context; /* Null until it is open */
    const char *name;
    int fd;
    int error;
};

int zstd_file_create(struct zstd_file *file, int dir, const char *name, struct error *err);
void zstd_file_add(struct zstd_file *file, const void *data, size_t size);
int zstd_file_finish(struct zstd_file *file, struct error *err);
void zstd_file_clear(struct zstd_file *file);
