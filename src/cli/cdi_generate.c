#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "engine/cdi_write.h"
#include "engine/toolkit.h"

static int generate(const struct arguments *args, struct error *err)
{
    const char *path = option_value(args, "output"), *format = option_value(args, "format");
    const char *mode = option_value(args, "mode"), *root = option_value(args, "driver-root");
    AUTO(strlist) strategies = {};
    AUTO(toolkit) toolkit = {};
    AUTO(buffer) text = {};

    if (format && !is_one_of(format, "json yaml"))
        return fail_usage(err, "--format takes json or yaml, not '%s'", format);
    if (mode && !is_one_of(mode, "auto nvml wsl"))
        return fail_usage(err, "--mode %s is not supported; gpubox describes GPUs only", mode);
    if (!root && !chosen_sysroot() && toolkit_read(&toolkit, err) < 0)
        return -1;
    option_values(args, "device-name-strategy", &strategies);

    autofree char *list = strlist_join(&strategies, ",");
    autojson json_object *spec =
        cdi_generate(&(struct cdi_options){chosen_sysroot(), root ? root : toolkit.driver_root,
                                           *list ? list : "index,uuid"},
                     err);
    if (!spec)
        return -1;
    if (!is_empty(path) && (ends_with(path, ".yaml") || ends_with(path, ".json")))
        format = strrchr(path, '.') + 1;
    if (equal(format, "yaml"))
        cdi_format_yaml(spec, &text);
    else
        buffer_printf(&text, "%s\n", json_pretty(spec));
    if (is_empty(path) || is_one_of(path, "- /dev/stdout")) {
        fputs(text.data, stdout);
        return 0;
    }

    /* Engines read only files that end in the format's name. */
    autofree char *folder = path_parent(path);
    autofree char *file = strchr(path_name(path), '.')
                              ? xstrdup(path)
                              : xasprintf("%s.%s", path, format ? format : "json");
    umask(022);
    if (*folder && make_directories(AT_FDCWD, folder, 0755, err) < 0)
        return -1;
    return file_replace(AT_FDCWD, file, text.data, text.size, 0644, err);
}

const struct command cdi_generate_command = {
    .description = "The devices are of the kind nvidia.com/gpu. Engines read /etc/cdi and\n"
                   "/var/run/cdi; gpubox-cdi.service keeps a file there fresh.\n",
    .examples = "sudo gpubox cdi generate --output /etc/cdi/nvidia.yaml\n"
                "podman run --device nvidia.com/gpu=all ubuntu nvidia-smi\n",
    .options =
        (const struct option_spec[]){
            {"output", 'o', "FILE", "Write this file instead of stdout"},
            {"format", 0, "FORMAT", "json or yaml, unless the file's name ends in one"},
            {"device-name-strategy", 0, "HOW", "index and uuid (the default), or type-index"},
            {"driver-root", 0, "DIR", "Where a driver's container keeps its files"},
            {"mode", 0, "MODE", "auto, nvml or wsl, which all find out by themselves"},
            {},
        },
    .run = generate,
};
