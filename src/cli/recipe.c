#include "cli/recipe.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "store/one_file.h"

#define RECIPE "recipe.json"
/* They concern one start only, or have gone into the variables. */
#define NOT_KEPT "env env-file detach pull quiet as-rank distributed"
#define FOR_GPUS "gpus gpu-memory gpu-share wait"

static const char *const gpu_variables[] = {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"};

static void add_options(struct strlist *words, const struct arguments *args, const char *names,
                        bool wanted)
{
    for (size_t i = 0; i < args->option_count; i++) {
        const struct given_option *option = &args->options[i];

        if (is_one_of(option->spec->name, names) == wanted)
            strlist_adopt(words, xasprintf("--%s=%s", option->spec->name, option->value));
    }
}

static void note_visible_gpus(json_object *recipe)
{
    json_object *visible = json_object_new_object();

    for (size_t i = 0; i < LENGTH(gpu_variables); i++)
        json_set_string(visible, gpu_variables[i], getenv(gpu_variables[i]));
    json_object_object_add(recipe, "visible", visible);
}

int recipe_write(const struct container *container, const struct arguments *args,
                 const struct strlist *env, struct error *err)
{
    const char *image = args->operands.items[0];
    autofree char *file = names_a_file(image) ? realpath(image, nullptr) : nullptr;
    autofree char *directory = getcwd(nullptr, 0);
    autojson json_object *recipe = json_object_new_object();
    AUTO(strlist) options = {};

    add_options(&options, args, NOT_KEPT, false);
    json_set_strings(recipe, "options", &options);
    json_set_string(recipe, "image",
                    file ? file : json_get_string(container->settings, "imageKey"));
    json_set_strings(recipe, "command",
                     &(struct strlist){args->operands.items + 1, args->operands.count - 1});
    json_set_strings(recipe, "env", env);
    json_set_string(recipe, "directory", directory);
    note_visible_gpus(recipe);

    const char *text = json_compact(recipe);
    return file_write(container->dir, RECIPE, text, strlen(text), 0600, err);
}

static int parse(struct recipe *recipe, const struct arguments *changes, struct error *err)
{
    const char *image = json_get_string(recipe->stored, "image");

    json_get_strings(recipe->stored, "options", &recipe->words);
    if (changes)
        add_options(&recipe->words, changes, FOR_GPUS, true);
    strlist_split(&recipe->words, "--pull=never --", " ");
    strlist_add(&recipe->words, image ? image : "");
    json_get_strings(recipe->stored, "command", &recipe->words);
    return arguments_parse(&run_command, recipe->words.items, &recipe->args, err) == 0 ? 0 : -1;
}

int recipe_read(const struct container *container, const struct arguments *changes,
                struct recipe *recipe, struct error *err)
{
    if (!(recipe->stored = json_read_file(container->dir, RECIPE, MAX_DOCUMENT, err)))
        return fail(
            err, ENOENT,
            "the container %s has no record of how it was started; 'gpubox cp' or 'gpubox commit' "
            "saves its files",
            container_name(container));
    if (changes && option_value(changes, "gpus"))
        note_visible_gpus(recipe->stored);
    return parse(recipe, changes, err);
}

void recipe_restore_variables(const struct recipe *recipe)
{
    json_object *visible = json_get(recipe->stored, "visible", json_type_object);

    for (size_t i = 0; i < LENGTH(gpu_variables); i++) {
        const char *value = json_get_string(visible, gpu_variables[i]);

        if (value)
            setenv(gpu_variables[i], value, 1);
        else
            unsetenv(gpu_variables[i]);
    }
}

int recipe_update(const struct container *container, const struct recipe *recipe, struct error *err)
{
    AUTO(strlist) options = {};
    AUTO(strlist) names = {};

    add_options(&options, &recipe->args, NOT_KEPT " " FOR_GPUS, false);
    strlist_split(&names, FOR_GPUS, " ");
    for (size_t i = 0; i < names.count; i++)
        if (option_value(&recipe->args, names.items[i]))
            strlist_adopt(&options, xasprintf("--%s=%s", names.items[i],
                                              option_value(&recipe->args, names.items[i])));
    json_set_strings(recipe->stored, "options", &options);

    const char *text = json_compact(recipe->stored);
    return file_replace(container->dir, RECIPE, text, strlen(text), 0600, err);
}

void recipe_clear(struct recipe *recipe)
{
    arguments_clear(&recipe->args);
    strlist_clear(&recipe->words);
    json_object_put(take_pointer(recipe->stored));
}
