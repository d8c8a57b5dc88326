#include <errno.h>

#include "cli/command.h"

static int refuse(const struct arguments *, struct error *err)
{
    return fail(err, ENOSYS, "tags is not written yet");
}

const struct command tags_command = {.examples = "gpubox tags\n", .run = refuse};
