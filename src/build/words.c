#include "build/words.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

constexpr int MAX_NESTING = 32;
constexpr int MAX_WORD = 1 << 20; /* values that double each other stop growing here */

static void add_text(struct buffer *word, const char *text)
{
    if (word->size < MAX_WORD)
        buffer_add(word, text, strlen(text));
}

/* As a shell's #, ##, % and %%. */
static char *cut_pattern(const char *value, const char *sign, const char *pattern)
{
    size_t length = strlen(value);

    for (size_t i = 0; i <= length; i++) {
        size_t cut = sign[1] ? length - i : i;
        autofree char *part = xstrndup(*sign == '#' ? value : value + length - cut, cut);

        if (fnmatch(pattern, part, 0) == 0)
            return xstrndup(*sign == '#' ? value + cut : value, length - cut);
    }
    return xstrdup(value);
}

/* Null for a sign that is not known, and for a value that is required and missing. */
static char *apply_sign(const char *value, const char *sign, const char *operand)
{
    bool is_set = *sign == ':' ? !is_empty(value) : value != nullptr;

    if (!*sign && !*operand)
        return xstrdup(value ? value : "");
    if (is_one_of(sign, ":- -"))
        return xstrdup(is_set ? value : operand);
    if (is_one_of(sign, ":+ +"))
        return xstrdup(is_set ? operand : "");
    if (is_one_of(sign, ":? ?") && is_set)
        return xstrdup(value);
    return is_one_of(sign, "# ## % %%") ? cut_pattern(value ? value : "", sign, operand) : nullptr;
}

static char *take_nested(struct lexer *lexer, const char *stops, int depth);

static char *take_run(struct lexer *lexer, size_t length)
{
    lexer->rest += length;
    return xstrndup(lexer->rest - length, length);
}

static void add_variable(struct lexer *lexer, struct buffer *word, int depth)
{
    const char *start = lexer->rest++;
    bool is_braced = *lexer->rest == '{' && depth < MAX_NESTING;

    lexer->rest += is_braced;

    autofree char *name = take_run(lexer, strspn(lexer->rest, NAME_LETTERS));
    const char *value = env_get(lexer->variables, name), *next = lexer->rest;
    if (!is_braced) {
        add_text(word, !*name ? "$" : value ? value : "");
        return;
    }

    bool is_double =
        (*next == ':' && next[1]) || (*next && strchr("#%", *next) && next[1] == *next);
    autofree char *sign = take_run(lexer, is_double ? 2 : *next && *next != '}');
    autofree char *operand = take_nested(lexer, "}", depth + 1);
    autofree char *result = apply_sign(value, sign, operand);
    lexer->is_unbalanced |= !*lexer->rest;
    lexer->rest += *lexer->rest == '}';
    if (result)
        add_text(word, result);
    else
        buffer_add(word, start, (size_t)(lexer->rest - start));
}

static char *take_nested(struct lexer *lexer, const char *stops, int depth)
{
    struct buffer word = {};
    char quote = '\0';

    for (char c; (c = *lexer->rest) && (quote || !strchr(stops, c));) {
        char next = lexer->rest[1];

        if (c == '$' && quote != '\'') {
            add_variable(lexer, &word, depth);
            continue;
        }
        if (quote ? c == quote : c == '"' || c == '\'')
            quote = quote ? '\0' : c;
        else if (c == lexer->escape && next &&
                 (!quote || (quote == '"' && (next == c || strchr("\"$", next)))))
            buffer_add(&word, ++lexer->rest, 1);
        else
            buffer_add(&word, &c, 1);
        lexer->rest++;
    }
    lexer->is_unbalanced |= quote != '\0';
    return buffer_take(&word);
}

char *lexer_take(struct lexer *lexer, const char *stops)
{
    return take_nested(lexer, stops, 0);
}

char *lexer_word(struct lexer *lexer)
{
    lexer->rest += strspn(lexer->rest, BLANKS);
    return *lexer->rest ? lexer_take(lexer, BLANKS) : nullptr;
}

bool lexer_pairs(struct lexer *lexer, struct strlist *pairs)
{
    for (size_t count = 0;; count++) {
        lexer->rest += strspn(lexer->rest, BLANKS);
        if (!*lexer->rest)
            return count > 0;

        autofree char *name = lexer_take(lexer, "=" BLANKS);
        bool has_sign = *lexer->rest == '=';
        lexer->rest += has_sign ? 1 : strspn(lexer->rest, BLANKS);
        if (!*name || (!has_sign && (count > 0 || !*lexer->rest)))
            return false;

        autofree char *value = lexer_take(lexer, has_sign ? BLANKS : "");
        strlist_adopt(pairs, xasprintf("%s=%s", name, value));
    }
}

bool read_word_array(const char *text, struct strlist *words)
{
    struct error ignored;
    autojson json_object *array = json_parse(text, strlen(text), "", &ignored);

    for (size_t i = 0; i < json_length(array); i++) {
        json_object *word = json_object_array_get_idx(array, i);
        if (!json_object_is_type(word, json_type_string))
            return strlist_clear(words), false;
        strlist_add(words, json_object_get_string(word));
    }
    return json_object_is_type(array, json_type_array);
}
