/* The caller's systemd: the system's manager for root, and the user's own for anyone else. It is
 * reached through its programs, so that a start that does not need it loads nothing for it. */
#pragma once

#include "base/error.h"

#define SYSTEMD_IS_MISSING                                                                         \
    "there is no systemd user manager in this session (XDG_RUNTIME_DIR has no systemd/private)"

bool systemd_is_there();
/* The same, but it also finds one that belongs to no login of ours, as under cron or su. */
bool systemd_find();
/* Runs systemctl with words that have spaces between them, and then `unit`. */
int systemctl(const char *words, const char *unit, struct error *err);
bool systemd_is_stopping(const char *unit);
/* Moves this process into a new scope, whose cgroup is delegated to it. */
int systemd_enter_scope(const char *name, struct error *err);
/* Whether systemd will kill this process when the login, or the unit that it is in, ends. */
bool systemd_will_end_us();
/* Keeps the user's manager running with no login. Returns 1 if that was not yet so. */
int systemd_linger(struct error *err);

/* This process's cgroup below /sys/fs/cgroup, in the hierarchy that has `controller`; or null. */
char *own_cgroup(const char *controller, bool *is_unified);
