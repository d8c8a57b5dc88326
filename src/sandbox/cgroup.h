/* The cgroup that holds a container to its memory and CPU limits. */
#pragma once

#include "sandbox/spec.h"

struct cgroup {
    struct strlist folders; /* one, or with cgroup v1 one for each controller; none with no limit */
};

/* Makes it below or beside the caller's own, which must be delegated. `owns_unit` says that systemd
 * has made that one for this process alone. It is removed when the caller has ended. */
int cgroup_make(const struct sandbox *sandbox, bool owns_unit, struct cgroup *cgroup,
                struct error *err);
int cgroup_add(const struct cgroup *cgroup, pid_t pid, struct error *err);
void cgroup_clear(struct cgroup *cgroup);
