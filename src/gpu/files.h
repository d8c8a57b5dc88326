/* The driver's libraries, programs and settings, for each capability. */
#pragma once

#include "base/edit.h"
#include "gpu/machine.h"

/* Libraries go into the container's `folder`; their paths there are appended to `libraries`. */
void add_driver_files(const struct machine *machine, unsigned capabilities, const char *folder,
                      struct edit_list *edits, struct strlist *libraries);

/* Adds an edit of this kind whose source is the host's `path`, unless the host lacks that. A
 * directory's path ends in '/'. */
bool add_from_host(const struct host *host, enum edit_kind kind, const char *path,
                   const char *target, struct edit_list *edits);
