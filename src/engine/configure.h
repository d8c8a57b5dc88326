/* Registers gpubox as a runtime of Docker, containerd or CRI-O, and takes that back. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define BACKUP_SUFFIX ".gpubox-backup"

struct configuration {
    const char *engine;         /* docker, containerd or crio */
    const char *path;           /* of its settings */
    const char *name, *program; /* of the runtime */
    bool as_default, enables_cdi;
    bool undo, dry_run;
};

/* The path of gpubox-runtime. */
char *runtime_program(struct error *err);
/* Null for an engine that we do not know. */
const char *engine_settings_path(const char *engine);
/* Fills `result` with the file's new text. Returns whether that differs, or -1. The file as it was
 * before the first change stays beside it, with BACKUP_SUFFIX, until that is undone. */
int configure_engine(const struct configuration *wanted, struct buffer *result, struct error *err);
