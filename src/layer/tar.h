/* Reads a tar from a stream, through libarchive, without copying the content of its files. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "stream/stream.h"
#include "stream/zstd.h"

struct tar {
    struct archive *archive;
    struct stream *source;
    struct zstd_file *record; /* or null */
    uint64_t size_limit;
    uint64_t size;         /* so far */
    uint64_t headers;      /* so far */
    uint64_t content_size; /* so far */
    struct chunk *chunk;   /* that libarchive is reading */
    size_t recorded;       /* of `chunk` */
    struct chunk *spare;   /* for content that libarchive had copied aside */
    bool ended, failed;    /* the source */
    struct error error;
};

/* With a `record`, it notes every byte of the source there. The source stays the caller's. */
int tar_open(struct tar *tar, struct stream *source, struct zstd_file *record, uint64_t size_limit,
             struct error *err);
/* Returns 1 with the next header, or 0 at the end of the archive, or -1. */
int tar_next(struct tar *tar, struct archive_entry **header, struct error *err);
/* Returns 1 with a piece of the current file, valid until the next call, and its offset there; or 0
 * at the file's end, or -1. The record gets a reference to the inventory's `entry` for it. */
int tar_next_piece(struct tar *tar, size_t entry, struct slice *piece, uint64_t *offset,
                   struct error *err);
/* Reads what follows the end of the archive, so that the source can check its digest. */
int tar_finish(struct tar *tar, struct error *err);
void tar_clear(struct tar *tar);
