#pragma once

#include "sandbox/spec.h"

constexpr int STATUS_CANNOT_EXECUTE = 126;
constexpr int STATUS_NOT_FOUND = 127;

struct started_command {
    pid_t pid;
    int listener; /* as drop_command_privileges() gives it */
    int status; /* after a failure: one of the two above, or -1 if the fault is not the command's */
};

/* For init: starts the command, in a session of its own, with init's 0, 1 and 2. */
int command_start(const struct sandbox *sandbox, bool caller_is_root,
                  struct started_command *started, struct error *err);
