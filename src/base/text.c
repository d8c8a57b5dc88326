#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/buffer.h"

const char *after_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);

    return strncmp(text, prefix, length) == 0 ? text + length : nullptr;
}

bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);

    return length >= suffix_length && equal(text + length - suffix_length, suffix);
}

bool is_one_of(const char *text, const char *words)
{
    for (size_t length; text && *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (strncmp(text, words, length) == 0 && text[length] == '\0')
            return true;
    }
    return false;
}

char *lower_case(char *text)
{
    for (char *c = text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return text;
}

char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t n = strlen(text); n > 0 && isspace((unsigned char)text[n - 1]); n--)
        text[n - 1] = '\0';
    return text;
}

const char *skip_bom(const char *text)
{
    const char *rest = after_prefix(text, "\xef\xbb\xbf");

    return rest ? rest : text;
}

char *next_line(char **cursor)
{
    if (is_empty(*cursor))
        return nullptr;

    char *line = strsep(cursor, "\n");
    size_t length = strlen(line);
    if (length > 0 && line[length - 1] == '\r')
        line[length - 1] = '\0';
    return line + (skip_bom(line) - line);
}

char *make_printable(char *text)
{
    for (char *c = text; *c; c++)
        if (iscntrl((unsigned char)*c) && *c != '\n' && *c != '\t')
            *c = '?';
    return text;
}

char *shell_quote(const char *text)
{
    struct buffer quoted = {};
    const char *end = text;

    while (isalnum((unsigned char)*end) || (*end && strchr("+,-./:=@_", *end)))
        end++;
    if (*text && !*end)
        return xstrdup(text);
    buffer_add(&quoted, "'", 1);
    for (; *text; text++)
        buffer_printf(&quoted, *text == '\'' ? "'\\%c'" : "%c", *text);
    buffer_add(&quoted, "'", 1);
    return buffer_take(&quoted);
}

char *path_clean(const char *path)
{
    char *clean = xmalloc(strlen(path) + 1), *end = clean;

    for (size_t length; (length = strcspn(path += strspn(path, "/"), "/")) > 0; path += length) {
        if (length == 2 && after_prefix(path, "..")) {
            char *slash = memrchr(clean, '/', (size_t)(end - clean));
            end = slash ? slash : clean;
        } else if (length > 1 || *path != '.') {
            if (end > clean)
                *end++ = '/';
            end = mempcpy(end, path, length);
        }
    }
    *end = '\0';
    return clean;
}

char *path_join(const char *directory, const char *name)
{
    char *path = xmalloc(strlen(directory) + strlen(name) + 2);

    stpcpy(stpcpy(stpcpy(path, directory), *directory && *name ? "/" : ""), name);
    return path;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');

    return xstrndup(path, slash ? (size_t)(slash - path) : 0);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

bool parse_flag(const char *text, bool *value)
{
    *value = is_one_of(text, "1 t T true True TRUE");
    return *value || is_one_of(text, "0 f F false False FALSE");
}

bool parse_number(const char *text, uint64_t max, uint64_t *value)
{
    uint64_t result = 0;

    if (!*text)
        return false;
    for (; *text; text++)
        if (!isdigit((unsigned char)*text) || __builtin_mul_overflow(result, 10, &result) ||
            __builtin_add_overflow(result, *text - '0', &result))
            return false;
    if (result > max)
        return false;
    *value = result;
    return true;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    static const char units[] = "kmgtp";
    char *end;
    double value = strtod(text, &end);

    if (!isdigit((unsigned char)*text) || end != text + strspn(text, "0123456789."))
        return false;
    if (*end == ' ')
        end++;

    const char *unit = *end ? strchr(units, tolower((unsigned char)*end)) : nullptr;
    if (unit) {
        value *= (double)(UINT64_C(1) << (10 * (unit - units + 1)));
        end += tolower((unsigned char)end[1]) == 'i' ? 2 : 1;
    }
    if ((*end && strcasecmp(end, "b") != 0) || value >= 0x1p63)
        return false;
    *bytes = (uint64_t)value;
    return true;
}

struct label format_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    struct label label;
    double value = (double)bytes;
    size_t unit = 0;

    for (; value >= 999.5 && unit + 1 < LENGTH(units); unit++)
        value /= 1000;
    snprintf(label.text, sizeof label.text, "%.3g%s", value, units[unit]);
    return label;
}

void format_hex(char *out, const void *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";

    for (const uint8_t *byte = bytes; size > 0; size--, byte++) {
        *out++ = digits[*byte >> 4];
        *out++ = digits[*byte & 15];
    }
    *out = '\0';
}

/* FNV-1a. */
uint64_t text_hash(const char *text)
{
    uint64_t hash = 0xcbf29ce484222325;

    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

bool path_is_within(const char *path, const char *directory)
{
    const char *rest = is_empty(directory) ? nullptr : after_prefix(path, directory);

    return rest && (!*rest || *rest == '/' || ends_with(directory, "/"));
}
