/* A machine's files: this one's, or those of a recorded or made-up one below a directory. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/strlist.h"

struct host {
    bool is_open;
    int root;
    bool is_real;
    bool may_run;        /* its programs and libraries: it is real, or GPUBOX_SYSROOT_RUN=1 */
    json_object *record; /* unless null, it gets each path that is looked at, with what was read */
};

/* `sysroot` is null for this machine. */
int host_open(struct host *host, const char *sysroot, struct error *err);
void host_clear(struct host *host);

/* What is absent or unreadable is unknown, not a fault: these return false, null or nothing. */
bool host_read(const struct host *host, const char *path, struct buffer *out);
/* A file's text without the white space round it. */
char *host_text(const struct host *host, const char *path);
bool host_stat(const struct host *host, const char *path, struct stat *st);
bool host_has(const struct host *host, const char *path);
/* Whether the caller may both read and write it. */
bool host_may_use(const struct host *host, const char *path);
/* Fills an empty list with a directory's names, sorted. */
void host_list(const struct host *host, const char *path, struct strlist *names);
/* The path under which this process can reach it, to mount it or run it. */
char *host_locate(const struct host *host, const char *path);

/* Notes a path in the record, with `data` as its content unless that is null. */
void host_record(const struct host *host, const char *path, const char *data, size_t size);

/* The value of the first line that reads "KEY: VALUE", or null. */
char *field_of(const char *text, const char *key);
