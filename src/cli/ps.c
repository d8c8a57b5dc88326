#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "cli/command.h"
#include "cli/listing.h"
#include "cli/output.h"

constexpr int COMMAND_WIDTH = 24;

static json_object *describe(const struct store *store, const struct container *container)
{
    json_object *out = json_object_new_object(), *settings = container->settings;
    autofree char *files = xasprintf("%s/" CONTAINERS "/%s/upper", store->path, container->id.hex);

    json_set_string(out, "id", container->id.hex);
    json_set_string(out, "name", container_name(container));
    json_set_string(out, "image", json_get_string(settings, "image"));
    json_object_object_add(out, "command",
                           json_object_get(json_get(settings, "command", json_type_array)));
    json_set_int(out, "created", json_get_int(settings, "created", 0));
    json_set_flag(out, "running", container->running);
    if (!container->running && container->exit_status >= 0)
        json_set_int(out, "exitStatus", container->exit_status);
    json_set_string(out, "files", files);
    return out;
}

static void add_row(struct strlist *cells, const struct container *container)
{
    const char *image = json_get_string(container->settings, "image");
    AUTO(strlist) words = {};

    json_get_strings(container->settings, "command", &words);

    autofree char *command = strlist_join(&words, " ");
    size_t shown = strcspn(command, "\n\t");
    strlist_adopt(cells, xstrndup(container->id.hex, SHORT_ID));
    strlist_add(cells, image ? image : "unknown");
    strlist_adopt(cells, xasprintf("\"%.*s%s\"", shown < COMMAND_WIDTH ? (int)shown : COMMAND_WIDTH,
                                   command, shown > COMMAND_WIDTH || command[shown] ? "..." : ""));
    strlist_add(cells, format_age(json_get_int(container->settings, "created", 0)).text);
    if (container->running || container->exit_status < 0)
        strlist_add(cells, container->running ? "Up" : "Killed");
    else
        strlist_adopt(cells, xasprintf("Exited (%d)", container->exit_status));
    strlist_add(cells, container_name(container));
}

static int list_containers(const struct arguments *args, struct error *err)
{
    autojson json_object *report = json_object_new_array();
    bool quiet = option_is_set(args, "quiet"), json = option_is_set(args, "json");
    AUTO(store) store = {};
    AUTO(container_list) containers = {};
    AUTO(strlist) cells = {};

    if (store_open(&store, err) < 0 || container_list_read(&store, &containers, err) < 0)
        return -1;
    strlist_split(&cells, "CONTAINER ID,IMAGE,COMMAND,CREATED,STATUS,NAMES", ",");
    for (size_t i = 0; i < containers.count; i++) {
        const struct container *container = &containers.items[i];

        if (container_is_abandoned(container) ||
            !(container->running || option_is_set(args, "all")))
            continue;
        if (quiet)
            printf("%.*s\n", SHORT_ID, container->id.hex);
        else if (json)
            json_object_array_add(report, describe(&store, container));
        else
            add_row(&cells, container);
    }
    if (json && !quiet)
        print_json(report);
    else if (!quiet)
        print_table(&cells, 6);
    return 0;
}

const struct command ps_command = {
    .description = "With --json, \"files\" is the directory that holds what a container wrote.\n",
    .examples = "gpubox ps -a\n",
    .options =
        (const struct option_spec[]){
            {"all", 'a', nullptr, "Also list those that have stopped"},
            {"quiet", 'q', nullptr, "Print only the ids"},
            JSON_OPTION,
            {},
        },
    .run = list_containers,
};
