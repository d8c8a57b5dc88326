/* The first line is for --gpus, and the rest are the container's variables. */
#include "fuzz.h"
#include "machine.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autofree char *text = text_of(data, size);
    char *variables = text, *option = strsep(&variables, "\n");
    struct gpu gpus[2];
    struct machine machine = made_up_machine(gpus);
    AUTO(strlist) env = {};
    AUTO(gpu_wish) wish = {};
    AUTO(choice) choice = {};
    AUTO(strlist) edits = {};
    struct error err;

    strlist_split(&env, variables ? variables : "", "\n");
    if (gpu_wish_parse(*option ? option : nullptr, &env, &wish, &err) < 0 ||
        choose_gpus(&machine, &wish, &env, &choice, &err) < 0)
        return 0;
    for (size_t i = 0; i < choice.count; i++)
        MUST(choice.items[i].gpu < 2 &&
             choice.items[i].instance < (int)gpus[choice.items[i].gpu].instance_count);
    choice_set_variables(&machine, &choice, &env, &edits);
    return 0;
}
