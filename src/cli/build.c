#include <errno.h>

#include "cli/command.h"

static int refuse(const struct arguments *, struct error *err)
{
    return fail(err, ENOSYS, "build is not written yet");
}

const struct command build_command = {.examples = "gpubox build\n", .run = refuse};
