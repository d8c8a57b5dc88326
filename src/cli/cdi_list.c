#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/output.h"
#include "engine/cdi_read.h"

static void add_names(json_object *spec, const char *path, json_object *files)
{
    json_object *devices = json_get(spec, "devices", json_type_array);

    for (size_t i = 0; i < json_length(devices); i++) {
        autofree char *name =
            xasprintf("%s=%s", json_get_string(spec, "kind"),
                      json_get_string(json_object_array_get_idx(devices, i), "name"));
        json_set_string(files, name, path);
    }
}

static int list(const struct arguments *args, struct error *err)
{
    autojson json_object *files = json_object_new_object(); /* by the device's name */
    AUTO(host) host = {};
    AUTO(strlist) paths = {};
    int status = 0;

    if (host_open(&host, chosen_sysroot(), err) < 0)
        return -1;
    cdi_list_files(&host, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        AUTO(buffer) text = {};
        bool readable = host_read(&host, paths.items[i], &text);

        if (!readable)
            error_set_errno(err, "cannot read %s", paths.items[i]);

        autojson json_object *spec = readable ? cdi_parse(&text, paths.items[i], err) : nullptr;
        add_names(spec, paths.items[i], files);
        if (!spec)
            print_notice("%s", err->text), status = 1;
    }
    if (option_is_set(args, "json")) {
        print_json(files);
        return status;
    }
    json_object_object_foreach (files, name, path) {
        autofree char *line = make_printable(xstrdup(name));
        puts(line);
    }
    return status;
}

const struct command cdi_list_command = {
    .description = "They come from the files in /etc/cdi and /var/run/cdi. With --json, each name\n"
                   "has its file.\n",
    .examples = "gpubox cdi list\n",
    .options = (const struct option_spec[]){JSON_OPTION, {}},
    .run = list,
};
