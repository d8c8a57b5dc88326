/* Finds libraries as glibc's loader would in a container of the image, under its environment. */
#pragma once

#include "base/elf.h"
#include "base/pool.h"
#include "base/tree.h"
#include "host/loader_cache.h"

struct loader {
    const struct tree *image;
    struct pool *pool;
    char **library_path;
    struct buffer cache_file;
    struct loader_cache cache;
};

void loader_open(struct loader *loader, const struct tree *image, const struct strlist *env,
                 struct pool *pool);
void loader_clear(struct loader *loader);

struct loaded {
    const char *name;
    const char *path;  /* with no links in it; "" for the driver's; null if it was not found */
    const char *route; /* "LD_LIBRARY_PATH", "RPATH" and so on */
    size_t asker;      /* the index of the object that needs it */
    struct elf_links links;
};

/* What one process has loaded. The first object is where it started. */
struct load {
    const struct loader *loader;
    const char *wheels; /* the site whose NVIDIA wheels it looks in at last, or null */
    struct loaded *objects;
    size_t count;
};

/* Loads a file and all that it needs. */
void load_file(struct load *load, const char *path);
/* As dlopen() called by the first object. Returns the object's index. */
size_t load_by_name(struct load *load, const char *name);
void load_clear(struct load *load);

/* Whether gpubox puts a library of that name into the container, ahead of the image's cache. */
bool is_drivers_library(const char *name);
/* The copy in a site's NVIDIA wheels, or null. */
const char *find_in_wheels(const struct loader *loader, const char *site, const char *name);
