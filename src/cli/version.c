#include <stdio.h>

#include "cli/command.h"
#include "cli/output.h"

static int show_version(const struct arguments *args, struct error *)
{
    if (option_is_set(args, "json")) {
        autojson json_object *report = json_object_new_object();
        json_set_string(report, "version", GPUBOX_VERSION);
        print_json(report);
    } else {
        puts("gpubox " GPUBOX_VERSION);
    }
    return 0;
}

const struct command version_command = {
    .examples = "gpubox version\n",
    .options = (const struct option_spec[]){JSON_OPTION, {}},
    .run = show_version,
};
