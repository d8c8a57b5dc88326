#include "selftest/worker/settings.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/text.h"

#define TEXT(name) {#name "=", .text = &settings->name}
#define NUMBER(name) {#name "=", .number = &settings->name}

static bool read_word(const char *word, struct settings *settings)
{
    const struct {
        const char *start, **text;
        uint64_t *number;
    } known[] = {
        TEXT(parts),   TEXT(cuda),     TEXT(nvml),     TEXT(numbers), TEXT(master),  NUMBER(first),
        NUMBER(count), NUMBER(share),  NUMBER(plain),  NUMBER(burn),  NUMBER(least), NUMBER(most),
        NUMBER(rank),  NUMBER(factor), NUMBER(rounds), NUMBER(ranks), NUMBER(port),  NUMBER(memory),
    };

    for (size_t i = 0; i < LENGTH(known); i++) {
        const char *value = after_prefix(word, known[i].start);

        if (value)
            return known[i].text ? (*known[i].text = value) != nullptr
                                 : parse_number(value, UINT64_MAX, known[i].number);
    }
    return false;
}

int settings_read(char **words, struct settings *settings, struct error *err)
{
    *settings = (struct settings){
        .cuda = "libcuda.so.1", .nvml = "libnvidia-ml.so.1", .numbers = "", .master = ""};
    for (; *words; words++)
        if (!read_word(*words, settings))
            return fail(err, EINVAL, "the worker does not know %s; install gpubox again", *words);
    return settings->parts ? 0 : fail(err, EINVAL, "this program is for 'gpubox selftest' to run");
}
