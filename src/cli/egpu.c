#include <errno.h>

#include "cli/command.h"

static int refuse(const struct arguments *, struct error *err)
{
    return fail(err, ENOSYS, "egpu is not written yet");
}

const struct command egpu_command = {.examples = "gpubox egpu\n", .run = refuse};
