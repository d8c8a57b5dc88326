#pragma once

#include "sandbox/spec.h"

/* Init's work in a container that is set up. It starts the command and those of visitors, passes
 * signals on, answers the seccomp filter, and reaps. When the command or the supervisor ends, it
 * kills what is left. */
void serve_container(const struct sandbox *sandbox, int supervisor, bool caller_is_root);
