/* A container with --restart is a service of systemd's, which runs its supervisor. */
#pragma once

#include "store/container.h"

/* Takes Docker's no, always, unless-stopped or on-failure[:COUNT]. */
int restart_policy_check(const char *text, struct error *err);
bool container_is_service(const struct container *container);

/* Writes the unit and starts it. What the supervisor said until the command ran, or failed to, is
 * appended to `messages`. After a failure the unit is stopped. */
int service_start(const struct store *store, const struct container *container,
                  struct buffer *messages, struct error *err);
/* For the supervisor: tells systemd that the start is done. */
void service_report_ready();
/* For the supervisor too: what to exit with, so that systemd keeps to the policy. */
int service_exit_status(const struct container *container, bool has_failed);
/* Whether systemd is about to start it again. */
bool service_is_due(const struct container *container);
/* These two do nothing for other containers. The first keeps it from being restarted. */
int service_stop(const struct container *container, struct error *err);
void service_remove(const struct container *container);
