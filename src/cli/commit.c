#include <errno.h>

#include "cli/command.h"

static int refuse(const struct arguments *, struct error *err)
{
    return fail(err, ENOSYS, "commit is not written yet");
}

const struct command commit_command = {.examples = "gpubox commit\n", .run = refuse};
