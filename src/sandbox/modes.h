/* No file gets a setuid or setgid bit: on a volume, it would run as the caller, or as root.
 * Packages set them all the same, and must install, so init does their chmod for them, without
 * those bits. */
#pragma once

#include <linux/seccomp.h>

bool is_chmod_call(const struct seccomp_notif *call);
/* Returns 0 or an errno value. */
int chmod_on_behalf(int listener, const struct seccomp_notif *call);
