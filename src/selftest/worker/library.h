/* Libraries that are opened at run time. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* A function that a library must have, and where its address goes. */
struct import {
    const char *name;
    void *place;
};

/* `imports` ends with {}. */
int library_import(void *library, const char *title, const struct import *imports,
                   struct error *err);

/* Opens the first of `names` (glob patterns, with spaces between) that a user's program would get:
 * from LD_LIBRARY_PATH, the Python environments on PATH, the loader, or a CUDA toolkit. Returns
 * null with ENOENT if there is none. `path` gets the place, for the caller to free. */
void *library_find(const char *names, char **path, struct error *err);
