#include <errno.h>

#include "cli/command.h"

static int refuse(const struct arguments *, struct error *err)
{
    return fail(err, ENOSYS, "selftest is not written yet");
}

const struct command selftest_command = {.examples = "gpubox selftest\n", .run = refuse};
