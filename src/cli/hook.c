#include "engine/hook.h"

#include <stdlib.h>

#include "base/text.h"
#include "cli/command.h"

/* NVIDIA's hook takes -debug and -config FILE first. */
static int serve(const struct arguments *args, struct error *err)
{
    char **words = args->operands.items;

    for (; words && *words && **words == '-'; words++) {
        const char *name = *words + strspn(*words, "-"), *file = after_prefix(name, "config=");

        if (equal(name, "config") && words[1])
            file = *++words;
        if (file)
            setenv("NVIDIA_CTK_CONFIG_FILE_PATH", file, 1);
        else if (!equal(name, "debug"))
            return fail_usage(err, "unknown option %s", *words);
    }

    const char *stage = words ? *words : nullptr;
    if (equal(stage, "cdi"))
        return hook_cdi(words + 1, err);
    if (equal(stage, "prestart"))
        return hook_prestart(err);
    return is_one_of(stage, "poststart poststop") ? 0 : fail_usage(err, "expected prestart");
}

const struct command hook_command = {
    .usage = "prestart",
    .description = "Docker calls this for --gpus, as nvidia-container-runtime-hook, with the\n"
                   "container's state on stdin. The files of 'gpubox cdi generate' call it too.\n",
    .examples = "gpubox hook prestart < state.json\n",
    .max_operands = ANY_NUMBER,
    .takes_any_words = true,
    .run = serve,
};
