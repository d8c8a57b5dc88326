/* The word that a mistyped one most likely stands for. */
#pragma once

#include <stddef.h>

struct suggestion {
    const char *typed;
    const char *best; /* null while none is near enough */
    size_t distance;
};

/* `word` may be null. */
void suggestion_consider(struct suggestion *suggestion, const char *word);
/* "; did you mean 'PREFIXWORD'?", or "". */
char *suggestion_format(const struct suggestion *suggestion, const char *prefix);
