/* Ways for rules to look at a host's files. */
#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "doctor/exam.h"

static void *keep(struct exam *exam, void *memory)
{
    return pool_keep(&exam->report.pool, memory);
}

char *say(struct exam *exam, const char *format, ...)
{
    return FORMATTED(exam);
}

char **split(struct exam *exam, const char *text, const char *separators)
{
    return pool_split(&exam->report.pool, text, separators);
}

char *joined(struct exam *exam, const struct strlist *words)
{
    return keep(exam, strlist_join(words, " "));
}

bool has_word(char **words, const char *word)
{
    while (*words && !equal(*words, word))
        words++;
    return *words;
}

const char *line_with(char **lines, const char *text)
{
    for (; lines && *lines; lines++)
        if (strstr(*lines, text))
            return *lines;
    return nullptr;
}

bool exists(struct exam *exam, const char *format, ...)
{
    return host_has(&exam->host, FORMATTED(exam));
}

static bool read_from(struct exam *exam, const struct host *host, const char *path,
                      struct buffer *out)
{
    if (strlist_contains(&exam->unread, path))
        return false;
    if (host_read(host, path, out))
        return true;
    if (errno == EACCES || errno == EPERM)
        strlist_add(&exam->unread, path);
    return false;
}

bool read_private(struct exam *exam, const char *path, struct buffer *out)
{
    struct host unrecorded = exam->host;

    unrecorded.record = nullptr;
    return read_from(exam, &unrecorded, path, out);
}

static char *text_at(struct exam *exam, const char *path)
{
    AUTO(buffer) text = {};

    return read_from(exam, &exam->host, path, &text) ? trim(keep(exam, buffer_take(&text)))
                                                     : nullptr;
}

char *text_of(struct exam *exam, const char *format, ...)
{
    return text_at(exam, FORMATTED(exam));
}

long long number_in(struct exam *exam, const char *format, ...)
{
    char *text = text_at(exam, FORMATTED(exam)), *end = text;
    long long number = text ? strtoll(text, &end, after_prefix(text, "0x") ? 16 : 10) : -1;

    return end == text ? -1 : number;
}

char **names_in(struct exam *exam, const char *format, ...)
{
    struct strlist names = {};

    host_list(&exam->host, FORMATTED(exam), &names);
    return pool_keep_list(&exam->report.pool, &names);
}

char *real_path(struct exam *exam, const char *format, ...)
{
    const char *path = FORMATTED(exam);

    if (!host_has(&exam->host, path))
        return nullptr;
    return keep(exam, tree_resolve(&(struct tree){&exam->host.root, 1}, path, 0));
}

char *link_text(struct exam *exam, const char *format, ...)
{
    const char *path = FORMATTED(exam);
    autoclose int link = open_in_root(exam->host.root, path, O_PATH | O_NOFOLLOW, 0);

    host_record(&exam->host, path, nullptr, 0);
    return link < 0 ? nullptr : keep(exam, link_read(link, ""));
}

char **lines_about(struct exam *exam, const char *path, const char *words)
{
    AUTO(buffer) text = {};
    struct strlist lines = {};
    char **wanted = split(exam, words, "|");

    if (!read_private(exam, path, &text))
        return nullptr;
    for (char *rest = text.data, *line; (line = next_line(&rest));) {
        char **word = wanted;
        while (*word && !strstr(line, *word))
            word++;
        if (*word)
            strlist_add(&lines, line);
    }

    autofree char *kept = strlist_join(&lines, "\n");
    host_record(&exam->host, path, kept, strlen(kept));
    return pool_keep_list(&exam->report.pool, &lines);
}

const char *boot_option(struct exam *exam, const char *name)
{
    const char *value = nullptr;

    FOR_EACH (word, exam->command_line)
        if (after_prefix(word, name) && word[strlen(name)] == '=')
            value = word + strlen(name) + 1;
    return value;
}

const char *program_path(struct exam *exam, const char *name)
{
    const char *folders = "/usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin /snap/bin";

    if (strchr(name, '/'))
        return exists(exam, "%s", name) ? name : nullptr;
    FOR_EACH (folder, split(exam, folders, " "))
        if (exists(exam, "%s/%s", folder, name))
            return say(exam, "%s/%s", folder, name);
    return nullptr;
}

const char *package_version(struct exam *exam, const char *name)
{
    static const char path[] = "/var/lib/dpkg/status";
    const char *title = say(exam, "Package: %s\nStatus: install ok installed\n", name);
    AUTO(buffer) text = {};
    const char *entry = read_private(exam, path, &text) ? strstr(text.data, title) : nullptr;
    const char *version = keep(exam, field_of(entry, "Version"));

    if (version) {
        const char *kept = say(exam, "%sVersion: %s\n", title, version);
        host_record(&exam->host, path, kept, strlen(kept));
    }
    return version && strchr(version, ':') ? strchr(version, ':') + 1 : version;
}
