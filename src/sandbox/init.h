#pragma once

#include "sandbox/spec.h"

/* The first process in the new namespaces. It builds the container, and then serves it. */
[[noreturn]] void init_main(const struct sandbox *sandbox, int supervisor, const int stdio[3],
                            bool caller_is_root);
