/* What is at one path of a host, as plain data that a journal can hold: null for nothing,
 * {"link"} for a symbolic link, or {"text", "mode", "owner", "group"} for a file. */
#pragma once

#include "host/host.h"

int file_state_read(const struct host *host, const char *path, json_object **state,
                    struct error *err);
json_object *file_state_of_link(const char *target);
/* The file has the mode and the owner of `model`, if that is a file. */
json_object *file_state_of_text(const char *text, json_object *model);
bool file_state_is_same(json_object *a, json_object *b);
/* Whether it is a file that not everybody may read. */
bool file_state_is_private(json_object *state);

/* Puts the state at the path in one step, and makes the folders above it. */
int file_state_put(const struct host *host, const char *path, json_object *state,
                   struct error *err);
/* Removes what a file_state_put() that was killed has left beside the path. */
void file_state_sweep(const struct host *host, const char *path);

/* Appends the folders above a path that do not exist, the innermost first. */
void missing_folders(const struct host *host, const char *path, struct strlist *folders);
/* Removes those of the folders that are empty, or hold only others of them. */
void remove_empty_folders(const struct host *host, struct strlist *folders);
