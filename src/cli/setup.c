#include <errno.h>

#include "cli/command.h"

static int refuse(const struct arguments *, struct error *err)
{
    return fail(err, ENOSYS, "setup is not written yet");
}

const struct command setup_command = {.examples = "gpubox setup\n", .run = refuse};
