#include "store/one_file.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "store/image.h"
#include "store/platform.h"

/* enroot's script holds the entrypoint and the command. Its first cd would undo --workdir. */
#define RUN_ENROOTS "cd() { unset -f cd; }; . /etc/rc"

bool names_a_file(const char *text)
{
    return *text == '/' || *text == '.' || ends_with(text, ".sqsh") || ends_with(text, ".squashfs");
}

bool is_squashfs(int fd)
{
    char magic[4];

    return pread(fd, magic, sizeof magic, 0) == sizeof magic &&
           !memcmp(magic, "hsqs", sizeof magic);
}

struct reference one_file_name(int fd)
{
    struct reference name = {"localhost", "one-file"};
    struct stat st = {};

    fstat(fd, &st);

    autofree char *facts = xasprintf("%ju %jd %jd.%ld %jd.%ld", (uintmax_t)st.st_ino,
                                     (intmax_t)st.st_size, (intmax_t)st.st_mtime,
                                     st.st_mtim.tv_nsec, (intmax_t)st.st_ctime, st.st_ctim.tv_nsec);
    snprintf(name.version, sizeof name.version, "%016" PRIx64, text_hash(facts));
    return name;
}

static void read_enroots(const struct tree *files, json_object *config)
{
    AUTO(buffer) variables = {};
    AUTO(buffer) script = {};
    AUTO(strlist) env = {};
    AUTO(strlist) entrypoint = {};
    struct error ignored;

    tree_read(files, "/etc/environment", MAX_DOCUMENT, &variables, &ignored);
    for (char *rest = variables.data, *line; rest && (line = next_line(&rest));) {
        char *value = strchr(line, '=');
        size_t length = value ? strlen(++value) : 0;

        if (length >= 2 && strchr("\"'", *value) && value[length - 1] == *value) {
            memmove(value, value + 1, length - 2);
            value[length - 2] = '\0';
        }
        if (value && *line != '#')
            strlist_add(&env, line);
    }
    json_set_strings(config, "Env", &env);
    if (tree_read(files, "/etc/rc", MAX_DOCUMENT, &script, &ignored) < 0)
        return;
    for (char *rest = script.data, *line; (line = next_line(&rest));) {
        char *end = strstr(line, "\" && unset OLDPWD");

        if (end && after_prefix(line, "cd \"") && !json_get_string(config, "WorkingDir")) {
            *end = '\0';
            json_set_string(config, "WorkingDir", after_prefix(line, "cd \""));
        }
    }
    strlist_split(&entrypoint, "/bin/sh -c", " ");
    strlist_add(&entrypoint, json_get_string(config, "WorkingDir") ? RUN_ENROOTS : ". /etc/rc");
    strlist_add(&entrypoint, "/etc/rc");
    json_set_strings(config, "Entrypoint", &entrypoint);
}

json_object *one_file_settings(const struct tree *files, struct error *err)
{
    AUTO(buffer) text = {};
    struct platform own;

    if (tree_read(files, ONE_FILE_SETTINGS, MAX_DOCUMENT, &text, err) == 0) {
        autojson json_object *ours = json_parse(text.data, text.size, ONE_FILE_SETTINGS, err);

        if (ours && !json_object_is_type(ours, json_type_object))
            error_set(err, EINVAL, ONE_FILE_SETTINGS " is not a JSON object");
        return json_object_is_type(ours, json_type_object) ? take_pointer(ours) : nullptr;
    }
    if (err->code != ENOENT || platform_parse(nullptr, &own, err) < 0)
        return nullptr;

    json_object *summary = json_object_new_object(), *config = json_object_new_object();
    json_set_string(summary, "os", own.os);
    json_set_string(summary, "architecture", own.architecture);
    json_object_object_add(summary, "config", config);
    read_enroots(files, config);
    return summary;
}
