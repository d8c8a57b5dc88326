#include "cli/command.h"
#include "engine/shim.h"

static int stand_in(const struct arguments *args, struct error *err)
{
    return shim_run(&args->operands, err);
}

const struct command runtime_command = {
    .usage = "RUNC_ARGUMENT...",
    .description =
        "Engines call this, as gpubox-runtime or nvidia-container-runtime. For 'create'\n"
        "and 'run' it adds the GPUs that the container asks for to its config.json. It\n"
        "then becomes runc or crun, with the same arguments.\n",
    .examples = "gpubox runtime run --bundle . job\n",
    .max_operands = ANY_NUMBER,
    .takes_any_words = true,
    .run = stand_in,
};
