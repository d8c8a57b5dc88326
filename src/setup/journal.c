#include "setup/journal.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "setup/file_state.h"

constexpr int FORMAT = 1;

static int take(struct journal *journal, json_object *record, struct error *err)
{
    json_object *changes = json_get(record, "changes", json_type_array);

    if (json_get_int(record, "format", 0) != FORMAT || !changes)
        return fail(err, EINVAL, "%s is not in a format that this gpubox knows; use a newer one",
                    journal->path);
    json_object_put(journal->changes);
    journal->changes = json_object_get(changes);
    journal->wish = json_object_get(json_get(record, "wish", json_type_object));
    json_get_strings(record, "folders", &journal->folders);
    json_get_strings(record, "added", &journal->added);
    json_get_strings(record, "removed", &journal->removed);
    json_get_strings(record, "unfinished", &journal->unfinished);
    if (equal(json_get_string(record, "boot"), journal->boot))
        json_get_strings(record, "done", &journal->done);
    return 0;
}

int journal_read(struct journal *journal, const struct host *host, const char *name,
                 struct error *err)
{
    char *boot = host_text(host, "/proc/sys/kernel/random/boot_id");
    AUTO(buffer) text = {};

    *journal = (struct journal){xasprintf(STATE_FOLDER "/%s.json", name), json_object_new_array(),
                                .boot = boot ? boot : xstrdup("")};
    if (!host_read(host, journal->path, &text))
        return errno == ENOENT ? 0 : fail_errno(err, "cannot read %s", journal->path);

    autojson json_object *record = json_parse(text.data, text.size, journal->path, err);
    return record ? take(journal, record, err) : -1;
}

int journal_write(struct journal *journal, const struct host *host, struct error *err)
{
    autojson json_object *record = json_object_new_object();

    missing_folders(host, journal->path, &journal->folders);
    json_set_int(record, "format", FORMAT);
    json_object_object_add(record, "changes", json_object_get(journal->changes));
    json_object_object_add(record, "wish", json_object_get(journal->wish));
    json_set_strings(record, "folders", &journal->folders);
    json_set_strings(record, "added", &journal->added);
    json_set_strings(record, "removed", &journal->removed);
    json_set_strings(record, "unfinished", &journal->unfinished);
    json_set_strings(record, "done", &journal->done);
    json_set_string(record, "boot", journal->boot);

    /* It is as private as the most private file that it has a copy of. */
    autojson json_object *state = file_state_of_text(json_pretty(record), nullptr);
    for (size_t i = 0; i < json_length(journal->changes); i++)
        if (file_state_is_private(json_get(json_object_array_get_idx(journal->changes, i), "before",
                                           json_type_object)))
            json_set_int(state, "mode", 0600);
    return file_state_put(host, journal->path, state, err);
}

/* The other folders go while the record of them is still there. */
int journal_remove(struct journal *journal, const struct host *host, struct error *err)
{
    remove_empty_folders(host, &journal->folders);
    if (file_state_put(host, journal->path, nullptr, err) < 0)
        return -1;
    strlist_add(&journal->folders, STATE_FOLDER);
    remove_empty_folders(host, &journal->folders);
    return 0;
}

void journal_clear(struct journal *journal)
{
    free(journal->path);
    free(journal->boot);
    json_object_put(journal->changes);
    json_object_put(journal->wish);
    strlist_clear(&journal->folders);
    strlist_clear(&journal->added);
    strlist_clear(&journal->removed);
    strlist_clear(&journal->unfinished);
    strlist_clear(&journal->done);
}

json_object *journal_add_change(struct journal *journal, const char *topic)
{
    json_object *change = json_object_new_object();

    json_set_string(change, "topic", topic);
    json_object_array_add(journal->changes, change);
    return change;
}

json_object *journal_change_to(const struct journal *journal, const char *path)
{
    for (size_t i = json_length(journal->changes); i-- > 0;)
        if (equal(json_get_string(json_object_array_get_idx(journal->changes, i), "path"), path))
            return json_object_array_get_idx(journal->changes, i);
    return nullptr;
}

void journal_note(struct strlist *list, const char *item)
{
    if (!strlist_contains(list, item))
        strlist_add(list, item);
}
