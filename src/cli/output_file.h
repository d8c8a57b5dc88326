/* A file that a command writes. An older one of that name stays until the new one is whole. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct output_file {
    char *path;  /* Null until it is open */
    char *draft; /* what is written; null for a pipe or a device, which is written in place */
    int fd;
};

int output_file_open(struct output_file *file, const char *path, mode_t mode, struct error *err);
int output_file_finish(struct output_file *file, struct error *err);
/* Removes a draft that was not finished, as a signal that ends us does. */
void output_file_clear(struct output_file *file);
