/* Everything about a container that is to start, as plain data. */
#pragma once

#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "base/edit.h"
#include "base/strlist.h"
#include "base/tree.h"

enum mount_kind {
    MOUNT_BIND,
    MOUNT_VOLUME, /* `source` is its name, or null; the caller turns it into a bind */
    MOUNT_TMPFS,
};

struct mount {
    enum mount_kind kind;
    char *source;
    char *target;
    bool read_only;
    bool makes_source;      /* a missing host directory is made, as by -v */
    bool stays_empty;       /* a new volume is not filled from the image */
    struct strlist options; /* of a tmpfs, such as "size=1g" */
    unsigned long flags;    /* of a tmpfs: MS_NOEXEC */
};

enum network_mode {
    NETWORK_PRIVATE,
    NETWORK_HOST,
    NETWORK_NONE
};

struct published_ports {
    char address[48]; /* of the host; empty for all */
    uint16_t host, container, count;
    bool udp;
};

constexpr int CPU_PERIOD = 100000;

struct resource_limit {
    const char *name;
    int resource;
    struct rlimit value;
};

struct sandbox {
    /* Not owned. */
    const struct tree *image;
    const struct strlist *layers; /* the image's directories from the store, the lowest first */
    const char *store;            /* its path */
    const char *id;               /* of the container */

    struct strlist command, env;
    char *directory; /* the working one */
    char *hostname;
    uid_t uid; /* whom the caller appears as */
    gid_t gid;

    struct edit_list edits;
    struct mount *mounts;
    size_t mount_count;
    bool read_only;
    uint64_t shm_size; /* 0 for half of the RAM */

    enum network_mode network;
    struct published_ports *ports;
    size_t port_count;
    struct strlist extra_hosts; /* lines for /etc/hosts */
    bool shares_ipc, shares_pids;
    bool shares_identity; /* it stays in the supervisor's user namespace; see common_identity.h */
    int kept_fd;          /* an inherited descriptor that the command gets, if above 2 */

    struct resource_limit *limits;
    size_t limit_count;
    uint64_t memory;     /* in bytes; 0 for no limit */
    uint64_t cpu_quota;  /* in microseconds of each CPU_PERIOD; 0 for no limit */
    uint64_t gpu_memory; /* as in gpu/limits.h */
    unsigned gpu_share;
    bool interactive, has_terminal;
    bool is_detached; /* it has none of the caller's descriptors */
    bool is_durable;  /* fsync() reaches the disk */
};

/* Takes Docker's NAME=SOFT[:HARD]. */
int sandbox_add_limit(struct sandbox *sandbox, const char *text, struct error *err);
/* Takes Docker's HOST[:CONTAINER][:PERMISSIONS], for a node or a directory of them. */
int sandbox_add_device(struct sandbox *sandbox, const char *text, struct error *err);
/* Takes NAME=VALUE, or NAME for the caller's own value. */
int sandbox_add_variable(struct sandbox *sandbox, const char *text, struct error *err);
/* Takes a file of such lines, as Docker's --env-file does: quotes are part of the value. */
int sandbox_add_variables_from(struct sandbox *sandbox, const char *path, struct error *err);
void mount_clear(struct mount *mount);
void sandbox_clear(struct sandbox *sandbox);
