/* The record of what gpubox has changed on a host. A change is recorded before it is made, so
 * whenever gpubox is stopped, the record covers all that there is to take back. */
#pragma once

#include "host/host.h"

#define STATE_FOLDER "/var/lib/gpubox"

struct journal {
    char *path;
    /* Oldest first. A file's is {"topic", "path", "before", "after"}, with states as in
     * file_state.h; "after" is absent while a command makes the file. A command's is {"topic",
     * "undo", "is_refresh"}. */
    json_object *changes;
    struct strlist folders;        /* that were made */
    struct strlist added, removed; /* packages */

    struct strlist unfinished; /* the topics of a plan that has not come to its end */
    json_object *wish;         /* what that plan was asked for, or null */
    struct strlist done;       /* "TOPIC COMMAND", of the commands that have run since the boot */
    char *boot;
};

/* A host with no record gives an empty one. */
int journal_read(struct journal *journal, const struct host *host, const char *name,
                 struct error *err);
int journal_write(struct journal *journal, const struct host *host, struct error *err);
/* Removes the record, and the folders that it lists if they are empty. */
int journal_remove(struct journal *journal, const struct host *host, struct error *err);
void journal_clear(struct journal *journal);

json_object *journal_add_change(struct journal *journal, const char *topic);
/* The newest change to a path, or null. */
json_object *journal_change_to(const struct journal *journal, const char *path);
/* Adds to one of its lists, unless that has it. */
void journal_note(struct strlist *list, const char *item);
