#pragma once

#include "sandbox/spec.h"

/* The first process in the new namespaces. It builds the container, starts the command, passes
 * signals on and reaps. When the command or the supervisor ends, it kills what is left. */
[[noreturn]] void init_main(const struct sandbox *sandbox, int supervisor, bool caller_is_root);
