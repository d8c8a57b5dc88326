#include <errno.h>

#include "cli/command.h"

static int refuse(const struct arguments *, struct error *err)
{
    return fail(err, ENOSYS, "push is not written yet");
}

const struct command push_command = {.examples = "gpubox push\n", .run = refuse};
