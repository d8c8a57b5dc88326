#include "host/version.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* From the CUDA toolkit's release notes and the history of PTX. */
static const struct release {
    const char *cuda, *driver; /* the first that serves it */
    unsigned isa;              /* of its PTX */
} releases[] = {
    {"9.0", "384.81", 60},     {"9.1", "390.46", 61},     {"9.2", "396.26", 62},
    {"10.0", "410.48", 63},    {"10.1", "418.39", 64},    {"10.2", "440.33", 65},
    {"11.0", "450.80.02", 70}, {"11.1", "455.23", 71},    {"11.2", "460.27.03", 72},
    {"11.3", "465.19.01", 73}, {"11.4", "470.42.01", 74}, {"11.5", "495.29.05", 75},
    {"11.6", "510.39.01", 76}, {"11.7", "515.43.04", 77}, {"11.8", "520.61.05", 78},
    {"12.0", "525.60.13", 80}, {"12.1", "530.30.02", 81}, {"12.2", "535.54.03", 82},
    {"12.3", "545.23.06", 83}, {"12.4", "550.54.14", 84}, {"12.5", "555.42.02", 85},
    {"12.6", "560.28.03", 85}, {"12.7", "565.57.01", 86}, {"12.8", "570.26", 87},
    {"12.9", "575.51.03", 88}, {"13.0", "580.65.06", 90}, {"13.1", "590.44.01", 91},
    {"13.2", "595.45.04", 92}, {"13.3", "610.43.02", 93}, {"13.4", "615.71.09", 94},
    {"13.5", "620", 95},
};

bool is_version(const char *text)
{
    return isdigit((unsigned char)*text) && !text[strspn(text, "0123456789.")] &&
           !strstr(text, "..") && text[strlen(text) - 1] != '.';
}

static unsigned long take_part(const char **text)
{
    unsigned long part = strtoul(*text, nullptr, 10);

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

int version_minor_order(const char *a, const char *b)
{
    for (int parts = 0; parts < 2; parts++) {
        unsigned long first = take_part(&a), second = take_part(&b);
        if (first != second)
            return first < second ? -1 : 1;
    }
    return 0;
}

const char *cuda_of_driver(const char *driver, bool *exact)
{
    size_t i = LENGTH(releases);

    while (i > 0 && version_major(releases[i - 1].driver) > version_major(driver))
        i--;
    *exact = i > 0 && version_major(releases[i - 1].driver) == version_major(driver);
    return i > 0 ? releases[i - 1].cuda : nullptr;
}

unsigned cuda_number(const char *version)
{
    if (!version || !isdigit((unsigned char)*version))
        return 0;

    unsigned long major = take_part(&version), minor = take_part(&version);
    return major < 100 ? (unsigned)(major * 10 + (minor < 10 ? minor : 9)) : 0;
}

struct label cuda_label(unsigned cuda)
{
    struct label label;

    snprintf(label.text, sizeof label.text, "%u.%u", cuda / 10, cuda % 10);
    return label;
}

/* The newest that is no newer, or null. */
static const struct release *release_of(unsigned cuda)
{
    size_t i = LENGTH(releases);

    while (i > 0 && cuda_number(releases[i - 1].cuda) > cuda)
        i--;
    return i > 0 ? &releases[i - 1] : nullptr;
}

const char *first_driver_of(unsigned cuda, bool any_minor)
{
    const struct release *release = release_of(any_minor && cuda >= 110 ? cuda / 10 * 10 : cuda);

    return release && cuda_number(release->cuda) / 10 == cuda / 10 ? release->driver : nullptr;
}

unsigned isa_of_cuda(unsigned cuda)
{
    const struct release *release = release_of(cuda);

    return release ? release->isa + cuda - cuda_number(release->cuda) : 0;
}

unsigned cuda_of_isa(unsigned isa)
{
    const struct release *newest = &releases[LENGTH(releases) - 1];

    for (const struct release *release = releases; release <= newest; release++)
        if (release->isa >= isa)
            return isa < releases[0].isa ? 0 : cuda_number(release->cuda);
    return cuda_number(newest->cuda) + isa - newest->isa;
}
