/* The files that `load` is given: a tar, which may be compressed or a pipe, or a directory.
 *
 * A tar names its images last, so whatever looks like a layer is unpacked into the store as it goes
 * by. Only where a layer can be read later, and its name gives its digest, is that put off. */
#pragma once

#include "image/import.h"

struct image_archive {
    struct blob_source source;
    struct import *import;
    int fd;
    bool is_directory;
    bool seekable; /* offsets in the tar are offsets in `fd` */
    struct member *members;
    size_t member_count;
    size_t bytes_in_memory;
};

/* Reads a tar to its end. The descriptor stays the caller's. */
int image_archive_open(struct image_archive *archive, struct import *import, int fd,
                       struct error *err);
/* Appends a small file to `out`. ENOENT if there is none by that name. */
int image_archive_read(struct image_archive *archive, const char *name, struct buffer *out,
                       struct error *err);
/* The digest and the size of a file that is a layer. */
int image_archive_describe(struct image_archive *archive, const char *name, struct descriptor *blob,
                           struct error *err);
void image_archive_clear(struct image_archive *archive);
