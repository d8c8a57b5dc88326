/* The links that give gpubox the names of NVIDIA's programs. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"

struct nvidia_names {
    const char *sysroot; /* "" for this machine */
    const char *folder;  /* below that */
    bool undo, dry_run;
};

/* Appends the paths of the links that it makes, or removes. Where NVIDIA's own programs are
 * installed, it makes none. */
int nvidia_names_install(const struct nvidia_names *wanted, struct strlist *changed,
                         struct error *err);
