/* Additions to a container's file tree, as plain data. */
#pragma once

#include <stddef.h>

enum edit_kind {
    EDIT_DEVICE,      /* the host's device node `source` */
    EDIT_BIND,        /* the host's file or directory `source`, read-only */
    EDIT_BIND_SHARED, /* the same but writable and noexec: a daemon's socket or pipes */
    EDIT_LINK,        /* a symbolic link to `source` */
    EDIT_FILE,        /* a file that holds the `size` bytes at `source` */
    EDIT_DIRECTORY,   /* a directory, unless there is one */
};

/* An edit takes the place of whatever the image has at `path`; missing parents are made. A file
 * below /proc is mounted over the one that is there. */
struct edit {
    enum edit_kind kind;
    char *path; /* absolute, in the container; its parents may be the image's symbolic links */
    char *source;
    size_t size;
    bool is_directory; /* what is bound */
};

struct edit_list {
    struct edit *items;
    size_t count;
};

/* Both copy their arguments. `source` is null for a directory. */
struct edit *edit_add(struct edit_list *list, enum edit_kind kind, const char *path,
                      const char *source);
void edit_add_file(struct edit_list *list, const char *path, const void *data, size_t size);
/* Moves all of `more` to the end of `list`. */
void edit_list_take(struct edit_list *list, struct edit_list *more);
void edit_list_clear(struct edit_list *list);
