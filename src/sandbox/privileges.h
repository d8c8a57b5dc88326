/* What a container may do: capabilities and the seccomp filter. */
#pragma once

#include <linux/capability.h>

#include "sandbox/spec.h"

#define BIT(capability) (1u << (capability))
/* Under sudo, a volume belongs to somebody else, and the image's user must still write there. */
#define FILE_ACCESS (BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER))

/* For init, once the container is set up. It keeps what it needs to act for the command. */
int drop_init_privileges(struct error *err);
/* For the command, just before exec. `listener` gets the descriptor on which the filter asks, or -1
 * where a filter around gpubox has the only one allowed. Returns -1 with errno set. */
int drop_command_privileges(bool is_root, bool caller_is_root, int *listener);
