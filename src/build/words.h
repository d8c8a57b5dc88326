/* The words of a Dockerfile's instruction: quotes, escapes and variables. */
#pragma once

#include "base/strlist.h"

#define BLANKS " \t"

struct lexer {
    const char *rest;
    const struct strlist *variables;
    char escape;
    bool is_unbalanced; /* a quote or a brace was left open */
};

/* Takes the text up to the first unquoted one of `stops`, without its quotes and with its variables
 * filled in. A form of ${...} that is not known stays as it is. */
char *lexer_take(struct lexer *lexer, const char *stops);
/* The next word, or null after the last. */
char *lexer_word(struct lexer *lexer);
/* The rest as ENV and LABEL read it, NAME=VALUE... or NAME VALUE, appended as NAME=VALUE entries.
 * False if it is neither. */
bool lexer_pairs(struct lexer *lexer, struct strlist *pairs);
/* False unless the text is a JSON array of strings. */
bool read_word_array(const char *text, struct strlist *words);
