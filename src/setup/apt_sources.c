/* More components of the distribution's archive. Its entries are copied into a file of gpubox's,
 * with the same mirror and the same key, so the user's files stay as they are. */
#include "setup/repositories.h"

#define FOLDER "/etc/apt/sources.list.d"
#define OWN_NAME "gpubox"

/* One line of a .list, or one paragraph of a .sources. */
struct source {
    const char *start; /* its text without the components, which can follow it */
    const char *address;
    char **suites, **components;
    bool is_paragraph, is_archive;
};

struct sources {
    struct source *items;
    size_t count;
};

static void sources_clear(struct sources *sources)
{
    free(sources->items);
}

/* deb [OPTION...] ADDRESS SUITE COMPONENT... */
static void read_line(struct exam *exam, char *line, struct source *source)
{
    line[strcspn(line, "#")] = '\0';

    char **words = split(exam, line, " \t");
    size_t at = 1;
    if (!equal(words[0], "deb") || strstr(line, "cdrom:"))
        return;
    if (words[at] && *words[at] == '[')
        while (words[at] && !ends_with(words[at++], "]"))
            continue;
    if (!words[at] || !words[at + 1])
        return;
    source->start = say(exam, "%s ", joined(exam, &(struct strlist){words, at + 2}));
    source->address = words[at];
    source->suites = split(exam, words[at + 1], " ");
    source->components = words + at + 2;
}

/* A field goes on in lines that start with white space. */
static void read_paragraph(struct exam *exam, char **cursor, struct source *source)
{
    autojson json_object *fields = json_object_new_object();
    const char *name = "";
    AUTO(buffer) start = {};

    for (char *line; (line = next_line(cursor)) && line[strspn(line, " \t")];) {
        bool goes_on = *line == ' ' || *line == '\t';
        size_t length = goes_on ? 0 : strcspn(line, ":");

        if (*line == '#')
            continue;
        if (!goes_on)
            name = lower_case(say(exam, "%.*s", (int)length, line));
        json_set_string(fields, name,
                        say(exam, "%s %s", goes_on && *name ? json_get_string(fields, name) : "",
                            line + length + (!goes_on && line[length])));
        if (*name && !is_one_of(name, "components types"))
            buffer_printf(&start, "%s\n", line);
    }

    const char *enabled = *split(exam, json_get_string(fields, "enabled"), " \t");
    bool has_binaries = has_word(split(exam, json_get_string(fields, "types"), " \t"), "deb");
    if (!has_binaries || start.size == 0 ||
        (enabled && is_one_of(lower_case(say(exam, "%s", enabled)), "no false off disable 0")))
        return;
    source->start = say(exam, "\nTypes: deb\n%sComponents: ", start.data);
    source->address = *split(exam, json_get_string(fields, "uris"), " \t");
    source->suites = split(exam, json_get_string(fields, "suites"), " \t");
    source->components = split(exam, json_get_string(fields, "components"), " \t");
}

/* Others' repositories have a "main" too, but files of their own. */
static void read_sources(struct exam *exam, const char *path, struct sources *sources)
{
    const char *stem = *split(exam, path_name(path), ".");
    char *cursor = text_of(exam, "%s", path);

    while (cursor && *cursor) {
        struct source source = {.is_paragraph = ends_with(path, ".sources")};

        if (source.is_paragraph)
            read_paragraph(exam, &cursor, &source);
        else
            read_line(exam, next_line(&cursor), &source);
        source.is_archive = source.start && has_word(source.components, "main") &&
                            is_one_of(stem, "sources debian ubuntu 0000debian") &&
                            !line_with(source.suites, "backports");
        if (source.start)
            *array_append(sources->items, sources->count) = source;
    }
}

/* To apt, a slash at the end makes no difference. */
static const char *place_of(struct exam *exam, const struct source *source)
{
    return !source->address || ends_with(source->address, "/") ? source->address
                                                               : say(exam, "%s/", source->address);
}

/* Others' repositories have a "contrib" or a "non-free" too. */
static bool is_covered(struct exam *exam, const struct sources *sources,
                       const struct source *source, const char *component)
{
    for (size_t i = 0; i < sources->count; i++) {
        const struct source *other = &sources->items[i];

        if (*source->suites && has_word(other->suites, *source->suites) &&
            has_word(other->components, component) &&
            equal(place_of(exam, other), place_of(exam, source)))
            return true;
    }
    return false;
}

void plan_apt_components(struct plan *plan, const char *components)
{
    struct exam *exam = &plan->exam;
    const char *heading =
        "# The components that have NVIDIA's driver. Written by 'gpubox setup'.\n";
    const char *texts[] = {heading, heading};
    AUTO(sources) sources = {};

    read_sources(exam, "/etc/apt/sources.list", &sources);
    FOR_EACH (name, names_in(exam, FOLDER))
        if ((ends_with(name, ".list") || ends_with(name, ".sources")) &&
            !after_prefix(name, OWN_NAME "."))
            read_sources(exam, say(exam, FOLDER "/%s", name), &sources);
    for (size_t i = 0; i < sources.count; i++) {
        const struct source *source = &sources.items[i];
        AUTO(strlist) lacking = {};

        FOR_EACH (component, split(exam, components, " "))
            if (source->is_archive && !is_covered(exam, &sources, source, component))
                strlist_add(&lacking, component);
        if (lacking.count > 0)
            texts[source->is_paragraph] = say(exam, "%s%s%s\n", texts[source->is_paragraph],
                                              source->start, joined(exam, &lacking));
    }

    size_t before = plan->count;
    if (texts[0] != heading)
        plan_file(plan, FOLDER "/" OWN_NAME ".list", texts[0]);
    if (texts[1] != heading)
        plan_file(plan, FOLDER "/" OWN_NAME ".sources", texts[1]);
    plan->has_package_lists &= plan->count == before;
}
