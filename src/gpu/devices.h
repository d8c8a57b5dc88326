#pragma once

#include "base/edit.h"
#include "gpu/choice.h"

/* Adds the device nodes and daemons' sockets for the chosen GPUs, and hides the others. */
int add_devices(const struct machine *machine, const struct choice *choice, unsigned capabilities,
                const struct strlist *env, struct edit_list *edits, struct error *err);
