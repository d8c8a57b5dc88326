/* Variables that release what they hold when they leave scope. Always initialise them.
 *
 *     autofree char *name = nullptr;
 *     autoclose int fd = -1;
 *     AUTO(strlist) list = {};     // a struct strlist, ended by strlist_clear(&list)
 */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

/* Closes a descriptor unless it is -1, and leaves errno alone. */
static inline void close_fd(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

#define autofree __attribute__((cleanup(free_pointer)))
#define autoclose __attribute__((cleanup(close_fd)))
#define AUTO(type) __attribute__((cleanup(type##_clear))) struct type

/* Hands over ownership: yields the value and leaves nothing to release. */
#define take_pointer(pointer)                                                                      \
    ({                                                                                             \
        typeof(pointer) taken_ = (pointer);                                                        \
        (pointer) = nullptr;                                                                       \
        taken_;                                                                                    \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}
