/* A container with --restart is a service of systemd's, which runs its supervisor. */
#pragma once

#include "host/systemd.h"
#include "store/container.h"

#define RESTART_LACKS_SYSTEMD "--restart needs systemd, and " SYSTEMD_IS_MISSING

/* Takes Docker's no, always, unless-stopped or on-failure[:COUNT]. */
int restart_policy_check(const char *text, struct error *err);
bool container_is_service(const struct container *container);
/* For one that does not run: whether systemd is to start it again, also after a crash. */
bool service_is_wanted(const struct container *container);

/* Writes the unit and starts it. What the supervisor said until the command ran, or failed to, is
 * appended to `messages`. After a failure the unit is stopped. */
int service_start(const struct store *store, const struct container *container,
                  struct buffer *messages, struct error *err);
/* For the supervisor: whether it is to start at all; that the start is done; and what to exit with,
 * so that systemd keeps to the policy. */
bool service_may_start(const struct container *container);
void service_report_ready();
int service_exit_status(const struct container *container, bool has_failed);

/* These do nothing for other containers. The first keeps it from being restarted when it ends, and
 * the second also calls off a restart that is due. */
void service_halt(const struct container *container);
int service_stop(const struct container *container, struct error *err);
void service_remove(const struct container *container);
