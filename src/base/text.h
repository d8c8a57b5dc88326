/* Small pieces of parsing and formatting. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Null equals nothing, not even null. */
static inline bool equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static inline bool is_empty(const char *text)
{
    return !text || !*text;
}

/* Returns what follows `prefix` in `text`, or null if `text` does not start with it. */
const char *after_prefix(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);
/* Whether `text` (may be null) is among `words`, which have a space between them. */
bool is_one_of(const char *text, const char *words);
/* In place. */
char *lower_case(char *text);
/* Cuts white space off both ends, in place. */
char *trim(char *text);
/* Steps over a UTF-8 byte order mark. */
const char *skip_bom(const char *text);
/* Cuts the next line off *cursor, in place, without its LF, CRLF or BOM. Null after the last. */
char *next_line(char **cursor);
/* Replaces control characters but LF and tab, so that outsiders' text cannot drive a terminal. */
char *make_printable(char *text);

/* For spreading names over numbers; not against an attacker. */
uint64_t text_hash(const char *text);

/* Text as one word for a shell, in quotes if it needs them. */
char *shell_quote(const char *text);

/* Cleans a path by its text alone: no empty parts, "." or "..", and no '/' at either end. A ".."
 * at the root stays at the root. */
char *path_clean(const char *path);
/* "DIRECTORY/NAME", or the one of them that is not empty. */
char *path_join(const char *directory, const char *name);
/* Whether `path` is `directory` or lies below it, by their text alone. */
bool path_is_within(const char *path, const char *directory);
/* What stands before the last '/' ("" if there is none), and what stands after it. */
char *path_parent(const char *path);
const char *path_name(const char *path);

/* Accepts what Go does: 1, t, T, true, True, TRUE, and the like for false. */
bool parse_flag(const char *text, bool *value);
/* Accepts only decimal digits, and only a value up to `max`. */
bool parse_number(const char *text, uint64_t max, uint64_t *value);
/* Accepts Docker's memory sizes: 512, 64k, 1.5g, 8GiB, 2 GB. Units are powers of 1024. */
bool parse_size(const char *text, uint64_t *bytes);

/* A short string by value: printf("%s", format_size(n).text). */
struct label {
    char text[32];
};

/* As Docker prints sizes: 512B, 3.63GB. Units are powers of 1000. */
struct label format_size(uint64_t bytes);
/* Writes 2 * size digits and a NUL. */
void format_hex(char *out, const void *bytes, size_t size);
