#include "engine/settings_file.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

int settings_parse(struct settings_file *file, const char *text, size_t size, struct error *err)
{
    struct buffer copy = {};

    buffer_add(&copy, text, size);
    settings_file_clear(file);
    file->text = copy;
    if (file->is_toml)
        return toml_parse(copy.data, size, file->name, &file->toml, err);
    file->json = strspn(copy.data, " \t\r\n") == size
                     ? json_object_new_object()
                     : json_parse(copy.data, size, file->name, err);
    if (file->json && !json_object_is_type(file->json, json_type_object))
        return fail(err, EINVAL, "%s is not a JSON object", file->name);
    return file->json ? 0 : -1;
}

void settings_file_clear(struct settings_file *file)
{
    buffer_clear(&file->text);
    json_object_put(take_pointer(file->json));
    toml_clear(&file->toml);
}

json_object *settings_get(const struct settings_file *file, const char *key)
{
    const struct toml_entry *entry = toml_find(&file->toml, key);
    json_object *value = file->json;
    AUTO(strlist) parts = {};

    strlist_split(&parts, key, "|");
    for (size_t i = 0; i < parts.count; i++)
        value = json_object_object_get(
            json_object_is_type(value, json_type_object) ? value : nullptr, parts.items[i]);
    return entry ? entry->value : value;
}

static int format_json(struct settings_file *file, struct error *err)
{
    autofree char *text = xasprintf("%s\n", json_pretty(file->json));

    return settings_parse(file, text, strlen(text), err);
}

static int set_in_json(struct settings_file *file, const char *key, json_object *value,
                       struct error *err)
{
    json_object *table = file->json, *inner;
    AUTO(strlist) parts = {};

    strlist_split(&parts, key, "|");
    for (size_t i = 0; i + 1 < parts.count; i++, table = inner) {
        if (!(inner = json_object_object_get(table, parts.items[i])))
            json_object_object_add(table, parts.items[i], inner = json_object_new_object());
        if (!json_object_is_type(inner, json_type_object))
            return fail(err, EINVAL, "%s: \"%s\" is not an object", file->name, parts.items[i]);
    }
    if (value)
        json_object_object_add(table, parts.items[parts.count - 1], json_object_get(value));
    else
        json_object_object_del(table, parts.items[parts.count - 1]);
    return format_json(file, err);
}

static int splice(struct settings_file *file, size_t start, size_t end, const char *text,
                  struct error *err)
{
    autofree char *changed =
        xasprintf("%.*s%s%s", (int)start, file->text.data, text, file->text.data + end);

    return settings_parse(file, changed, strlen(changed), err);
}

static size_t line_end(const struct settings_file *file, size_t offset)
{
    offset += strcspn(file->text.data + offset, "\n");
    return offset + (offset < file->text.size);
}

static int remove_lines(struct settings_file *file, const struct toml_entry *entry,
                        struct error *err)
{
    const char *before = memrchr(file->text.data, '\n', entry->start);

    return splice(file, before ? (size_t)(before + 1 - file->text.data) : 0,
                  line_end(file, entry->end), "", err);
}

static bool lies_in(const char *key, const char *table, size_t length)
{
    return strncmp(key, table, length) == 0 && key[length] == '|';
}

/* A new setting goes where its table is made, by a header or by dotted keys; or else at the end,
 * under a header of its own. */
static int add_to_toml(struct settings_file *file, const char *key, const char *value,
                       struct error *err)
{
    const char *last = strrchr(key, '|'), *newline = strchr(file->text.data, '\r') ? "\r\n" : "\n";
    size_t table = last ? (size_t)(last - key) : 0, known = 0;
    size_t place = last ? SIZE_MAX : (size_t)(skip_bom(file->text.data) - file->text.data);
    AUTO(buffer) lines = {};

    for (size_t i = 0; i < file->toml.count && last; i++) {
        const struct toml_entry *entry = &file->toml.entries[i];
        bool is_header =
            !entry->value && strlen(entry->key) == table && lies_in(key, entry->key, table);

        if ((entry->is_inline || entry->value) && lies_in(key, entry->key, strlen(entry->key)))
            return fail(
                err, ENOTSUP,
                "%s has an inline table or a value where gpubox needs a [table]; write it as one",
                file->name);
        if (is_header ||
            (entry->value && entry->table_length <= table && lies_in(entry->key, key, table)))
            place = line_end(file, entry->end), known = entry->table_length;
    }
    if (place > 0 && file->text.size > 0 && !ends_with(file->text.data, "\n") &&
        place >= file->text.size)
        buffer_printf(&lines, "%s", newline);
    if (place == SIZE_MAX) {
        autofree char *name = xstrndup(key, known = table);
        place = file->text.size;
        buffer_printf(&lines, "[");
        toml_print_key(&lines, name);
        buffer_printf(&lines, "]%s", newline);
    }
    buffer_printf(&lines, "%s", known ? "  " : "");
    toml_print_key(&lines, key + known + (known > 0));
    buffer_printf(&lines, " = %s%s", value, newline);
    return splice(file, place, place, lines.data, err);
}

/* The values that we write read the same in JSON and in TOML. */
int settings_set(struct settings_file *file, const char *key, json_object *value, struct error *err)
{
    const struct toml_entry *entry = toml_find(&file->toml, key);

    if (json_object_equal(settings_get(file, key), value))
        return 0;
    if (!file->is_toml)
        return set_in_json(file, key, value, err);
    if (!entry)
        return add_to_toml(file, key, json_compact(value), err);
    if (value)
        return splice(file, entry->start, entry->end, json_compact(value), err);
    return entry->is_inline ? 0 : remove_lines(file, entry, err);
}

static void tidy_json(json_object *table, json_object *original)
{
    AUTO(strlist) empty = {};

    json_object_object_foreach (table, key, value) {
        if (!json_object_is_type(value, json_type_object))
            continue;
        tidy_json(value, json_get(original, key, json_type_object));
        if (json_object_object_length(value) == 0 && !json_get(original, key, json_type_object))
            strlist_add(&empty, key);
    }
    for (size_t i = 0; i < empty.count; i++)
        json_object_object_del(table, empty.items[i]);
}

int settings_tidy(struct settings_file *file, const struct settings_file *original,
                  struct error *err)
{
    if (!file->is_toml) {
        tidy_json(file->json, original->json);
        return format_json(file, err);
    }
    for (size_t i = file->toml.count; i-- > 0;) {
        const struct toml_entry *entry = &file->toml.entries[i];
        bool has_more = i + 1 < file->toml.count && (entry[1].value || entry[1].is_inline);

        if (!entry->value && !entry->is_inline && !entry->in_array && !has_more &&
            !toml_find(&original->toml, entry->key) && remove_lines(file, entry, err) < 0)
            return -1;
    }
    return 0;
}
