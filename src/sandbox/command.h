#pragma once

#include "sandbox/spec.h"

constexpr int STATUS_CANNOT_EXECUTE = 126;
constexpr int STATUS_NOT_FOUND = 127;

struct started_command {
    pid_t pid;
    int listener; /* as drop_command_privileges() gives it */
    int status; /* after a failure: one of the two above, or -1 if the fault is not the command's */
};

/* For init: puts a new pty or /dev/null at its own 0, 1 and 2 where the command is to have that.
 * The pty's master goes to `peer`. */
int command_set_up_stdio(const struct sandbox *sandbox, int peer, struct error *err);
/* For init: starts the command, in a session of its own, with init's 0, 1 and 2. It enters
 * `user_namespace` unless that is -1. */
int command_start(const struct sandbox *sandbox, int user_namespace, bool caller_is_root,
                  struct started_command *started, struct error *err);
