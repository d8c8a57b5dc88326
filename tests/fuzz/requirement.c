/* What holds still holds with one more alternative. */
#include "fuzz.h"
#include "gpu/require.h"
#include "machine.h"

static bool holds(const char *requirement, const char *more)
{
    struct gpu gpus[2];
    struct machine machine = made_up_machine(gpus);
    AUTO(strlist) env = {};
    AUTO(choice) choice = {};
    struct error err;

    choose_all(&machine, &choice);
    strlist_adopt(&env, xasprintf("NVIDIA_REQUIRE_CUDA=%s%s", requirement, more));
    return check_requirements(&machine, &choice, &env, &err) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autofree char *text = text_of(data, size);

    MUST(!holds(text, "") || holds(text, " cuda>=1.0"));
    return 0;
}
