#include "base/suggest.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"

constexpr size_t MAX_WORD = 32;

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* How many letters must be added, dropped, changed, or swapped with the next. */
static size_t distance_between(const char *a, size_t rows, const char *b, size_t columns)
{
    size_t costs[MAX_WORD + 1][MAX_WORD + 1];

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            costs[i][j] = i + j;
            if (i > 0 && j > 0)
                costs[i][j] =
                    least(least(costs[i - 1][j], costs[i][j - 1]) + 1,
                          costs[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                costs[i][j] = least(costs[i][j], costs[i - 2][j - 2] + 1);
        }
    }
    return costs[rows][columns];
}

void suggestion_consider(struct suggestion *suggestion, const char *word)
{
    size_t typed = strlen(suggestion->typed), length = word ? strlen(word) : 0;

    if (length == 0 || length > MAX_WORD || typed > MAX_WORD)
        return;

    size_t distance = distance_between(suggestion->typed, typed, word, length);
    bool is_near =
        distance <= (typed + 1) / 4 || (typed > 2 && strncmp(word, suggestion->typed, typed) == 0);
    if (is_near && (!suggestion->best || distance < suggestion->distance))
        *suggestion = (struct suggestion){suggestion->typed, word, distance};
}

char *suggestion_format(const struct suggestion *suggestion, const char *prefix)
{
    return suggestion->best ? xasprintf("; did you mean '%s%s'?", prefix, suggestion->best)
                            : xstrdup("");
}
