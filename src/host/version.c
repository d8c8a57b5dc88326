#include "host/version.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* From the CUDA toolkit's release notes. */
static const struct {
    unsigned branch;
    const char *cuda;
} branches[] = {
    {384, "9.0"},  {390, "9.1"},  {396, "9.2"},  {410, "10.0"}, {418, "10.1"}, {440, "10.2"},
    {450, "11.0"}, {455, "11.1"}, {460, "11.2"}, {465, "11.3"}, {470, "11.4"}, {495, "11.5"},
    {510, "11.6"}, {515, "11.7"}, {520, "11.8"}, {525, "12.0"}, {530, "12.1"}, {535, "12.2"},
    {545, "12.3"}, {550, "12.4"}, {555, "12.5"}, {560, "12.6"}, {565, "12.7"}, {570, "12.8"},
    {575, "12.9"}, {580, "13.0"}, {590, "13.1"}, {595, "13.2"},
};

bool is_version(const char *text)
{
    return isdigit((unsigned char)*text) && !text[strspn(text, "0123456789.")] &&
           !strstr(text, "..") && text[strlen(text) - 1] != '.';
}

static unsigned long take_part(const char **text)
{
    unsigned long part = strtoul(*text, NULL, 10);

    *text += strcspn(*text, ".");
    *text += **text == '.';
    return part;
}

int version_compare(const char *a, const char *b)
{
    while (*a || *b) {
        unsigned long first = take_part(&a), second = take_part(&b);
        if (first != second)
            return first < second ? -1 : 1;
    }
    return 0;
}

unsigned version_major(const char *version)
{
    return (unsigned)take_part(&version);
}

const char *cuda_of_driver(const char *driver, bool *exact)
{
    size_t i = LENGTH(branches);

    while (i > 0 && branches[i - 1].branch > version_major(driver))
        i--;
    *exact = i > 0 && branches[i - 1].branch == version_major(driver);
    return i > 0 ? branches[i - 1].cuda : NULL;
}
