#include "base/toml.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

#define BARE_KEY "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

constexpr int MAX_DEPTH = 32;
constexpr int MAX_KEY = 1024;

struct parser {
    const char *text, *at;
    const char *problem; /* Null until there is one */
    struct toml *toml;
    json_object *seen; /* a set of keys */
    size_t table_length;
    bool in_array;
};

static bool refuse(struct parser *parser, const char *problem)
{
    if (!parser->problem)
        parser->problem = problem;
    return false;
}

static bool take(struct parser *parser, const char *token)
{
    const char *rest = after_prefix(parser->at, token);

    if (rest)
        parser->at = rest;
    return rest;
}

static void skip_spaces(struct parser *parser)
{
    parser->at += strspn(parser->at, " \t");
}

/* Returns whether it passed the end of a line, or of the file. */
static bool skip_blank_lines(struct parser *parser)
{
    for (bool passed = false;; passed = true) {
        skip_spaces(parser);
        if (*parser->at == '#')
            parser->at += strcspn(parser->at, "\n");
        if (!take(parser, "\n") && !take(parser, "\r\n"))
            return passed || !*parser->at;
    }
}

/* TOML's escapes are JSON's, but for \U. */
static bool read_escape(struct parser *parser, struct buffer *out)
{
    size_t length = parser->at[1] == 'u' ? 6 : 2;
    autofree char *quoted = xasprintf("\"%.*s\"", (int)length, parser->at);
    autojson json_object *character = json_tokener_parse(quoted);

    if (parser->at[1] == 'U' && strspn(parser->at + 2, "0123456789abcdefABCDEF") >= 8)
        buffer_add(out, parser->at, length = 10);
    else if (character)
        buffer_printf(out, "%s", json_object_get_string(character));
    else
        return refuse(parser, "a backslash starts no valid escape");
    parser->at += length;
    return true;
}

static bool read_string(struct parser *parser, struct buffer *out)
{
    char quote[4] = {*parser->at, *parser->at, *parser->at};
    bool is_long = take(parser, quote);

    if (!is_long)
        take(parser, (quote[1] = '\0', quote));
    else if (!take(parser, "\n"))
        take(parser, "\r\n");
    buffer_add(out, "", 0);
    while (!after_prefix(parser->at, quote) || (is_long && parser->at[3] == *quote)) {
        if (!*parser->at || (*parser->at == '\n' && !is_long))
            return refuse(parser, "a string is not closed");
        if (*parser->at != '\\' || *quote != '"')
            buffer_add(out, parser->at++, 1);
        else if (is_long && strspn(parser->at + 1, " \t\r\n") > 0)
            parser->at += 1 + strspn(parser->at + 1, " \t\r\n");
        else if (!read_escape(parser, out))
            return false;
    }
    return take(parser, quote);
}

/* Appends the key's parts to `key`. */
static bool read_key(struct parser *parser, struct buffer *key)
{
    do {
        skip_spaces(parser);
        if (key->size > 0)
            buffer_add(key, "|", 1);

        size_t length = strspn(parser->at, BARE_KEY);
        if (length > 0)
            buffer_add(key, parser->at, length);
        else if (*parser->at != '"' && *parser->at != '\'')
            return refuse(parser, "expected a key");
        else if (!read_string(parser, key))
            return false;
        parser->at += length;
        skip_spaces(parser);
    } while (take(parser, "."));
    return key->size <= MAX_KEY || refuse(parser, "a key is longer than the limit");
}

static bool add_entry(struct parser *parser, const char *key, const char *start, json_object *value,
                      bool is_inline)
{
    *array_append(parser->toml->entries, parser->toml->count) = (struct toml_entry){
        xstrdup(key),
        value,
        parser->table_length,
        is_inline,
        parser->in_array,
        (size_t)(start - parser->text),
        (size_t)(parser->at - parser->text),
    };
    if (!parser->in_array && json_object_object_get_ex(parser->seen, key, nullptr))
        return refuse(parser, "it is set twice");
    json_object_object_add(parser->seen, key, nullptr);
    return true;
}

static json_object *read_word(struct parser *parser)
{
    size_t length = strspn(parser->at, BARE_KEY "+.:");

    if (length == strlen("1979-05-27") && parser->at[4] == '-' && parser->at[length] == ' ')
        length += 1 + strspn(parser->at + length + 1, BARE_KEY "+.:");

    autofree char *word = xstrndup(parser->at, length);
    char *end;
    long long number = strtoll(word, &end, 10);
    if (!is_one_of(word, "true false inf nan") && (!*word || !strchr("+-0123456789", *word)))
        return refuse(parser, "expected a value; a string needs quotes"), nullptr;
    parser->at += length;
    if (is_one_of(word, "true false"))
        return json_object_new_boolean(*word == 't');
    return *end ? json_object_new_string(word) : json_object_new_int64(number);
}

static bool read_setting(struct parser *parser, const char *table, unsigned depth);

/* An inline table adds entries of its own, and has no value. */
static json_object *read_value(struct parser *parser, const char *key, unsigned depth)
{
    bool is_array = *parser->at == '[', was_in_array = parser->in_array;
    const char *close = is_array ? "]" : "}";
    AUTO(buffer) text = {};

    if (*parser->at == '"' || *parser->at == '\'')
        return read_string(parser, &text) ? json_object_new_string(text.data) : nullptr;
    if (!take(parser, "[") && !take(parser, "{"))
        return read_word(parser);
    if (depth == MAX_DEPTH)
        return refuse(parser, "it is nested deeper than the limit"), nullptr;

    json_object *array = is_array ? json_object_new_array() : nullptr;
    parser->in_array |= is_array;
    for (skip_blank_lines(parser); !parser->problem && !take(parser, close);
         skip_blank_lines(parser)) {
        if (is_array)
            json_object_array_add(array, read_value(parser, key, depth + 1));
        else
            read_setting(parser, key, depth + 1);
        skip_blank_lines(parser);
        if (!take(parser, ",") && *parser->at != *close)
            refuse(parser, "expected a comma or a closing bracket");
    }
    parser->in_array = was_in_array;
    return array;
}

static bool read_setting(struct parser *parser, const char *table, unsigned depth)
{
    AUTO(buffer) key = {};

    buffer_printf(&key, "%s", table);
    if (!read_key(parser, &key) || !take(parser, "="))
        return refuse(parser, "expected '=' after the key");
    skip_spaces(parser);

    const char *start = parser->at;
    json_object *value = read_value(parser, key.data, depth);
    return add_entry(parser, key.data, start, value, depth > 0 || !value) && !parser->problem;
}

static bool read_header(struct parser *parser, struct buffer *table, char **array)
{
    const char *start = parser->at;
    bool is_array = take(parser, "[[") || !take(parser, "[");

    buffer_clear(table);
    if (!read_key(parser, table) || !take(parser, is_array ? "]]" : "]"))
        return refuse(parser, "a table's name is not closed");

    const char *below = *array ? after_prefix(table->data, *array) : nullptr;
    bool is_below = below && *below == '|';
    if (is_array && !is_below) {
        free(*array);
        *array = xstrdup(table->data);
    }
    parser->in_array = is_array || is_below;
    parser->table_length = table->size;
    return add_entry(parser, table->data, start, nullptr, false);
}

int toml_parse(const char *text, size_t size, const char *name, struct toml *toml,
               struct error *err)
{
    autojson json_object *seen = json_object_new_object();
    struct parser parser = {text, skip_bom(text), .toml = toml, .seen = seen};
    AUTO(buffer) table = {};
    autofree char *array = nullptr;
    size_t line = 1;

    if (strlen(text) != size)
        return fail(err, EINVAL, "%s is not valid TOML: it holds NUL bytes; save it as UTF-8",
                    name);
    for (skip_blank_lines(&parser); *parser.at && !parser.problem;)
        if ((*parser.at == '[' ? read_header(&parser, &table, &array)
                               : read_setting(&parser, table.size ? table.data : "", 0)) &&
            !skip_blank_lines(&parser))
            refuse(&parser, "expected the end of the line");
    if (!parser.problem)
        return 0;
    for (const char *next = text; next < parser.at; next++)
        line += *next == '\n';
    return fail(err, EINVAL, "%s is not valid TOML: line %zu: %s", name, line, parser.problem);
}

void toml_clear(struct toml *toml)
{
    for (size_t i = 0; i < toml->count; i++) {
        free(toml->entries[i].key);
        json_object_put(toml->entries[i].value);
    }
    free(toml->entries);
    *toml = (struct toml){};
}

const struct toml_entry *toml_find(const struct toml *toml, const char *key)
{
    for (size_t i = 0; i < toml->count; i++)
        if (equal(toml->entries[i].key, key))
            return &toml->entries[i];
    return nullptr;
}

json_object *toml_get(const struct toml *toml, const char *key, json_type type)
{
    const struct toml_entry *entry = toml_find(toml, key);

    return entry && json_object_is_type(entry->value, type) ? entry->value : nullptr;
}

const char *toml_get_string(const struct toml *toml, const char *key)
{
    return json_object_get_string(toml_get(toml, key, json_type_string));
}

void toml_print_key(struct buffer *out, const char *key)
{
    autofree char *copy = xstrdup(key);

    for (char *rest = copy, *part; (part = strsep(&rest, "|"));) {
        autojson json_object *quoted = json_object_new_string(part);
        buffer_printf(out, "%s%s",
                      *part && !part[strspn(part, BARE_KEY)] ? part : json_compact(quoted),
                      rest ? "." : "");
    }
}
