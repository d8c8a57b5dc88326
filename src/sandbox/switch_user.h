/* Lets a program switch user, although the container has only one id.
 *
 * setuid() and its kin succeed and change nothing. But an entrypoint that does `exec gosu app "$0"`
 * while it is root would then never end, so init traces whoever asked, and at its next exec moves
 * it into a user namespace of its own, where that same one id has the number that was asked for. */
#pragma once

#include <linux/seccomp.h>
#include <sys/types.h>

struct switches {
    struct user_switch *items;
    size_t count;
    bool caller_is_root;
};

/* Answers a set*id() or an unshare() that the filter has passed on. */
void switches_answer(struct switches *switches, const struct seccomp_notif *call,
                     struct seccomp_notif_resp *answer);
/* Takes note of every status that wait() gives, and lets a traced process go on. */
void switches_observe(struct switches *switches, pid_t pid, int status);
