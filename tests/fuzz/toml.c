/* Each place that an entry names lies in the file. */
#include "base/toml.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(buffer) text = {};
    AUTO(toml) toml = {};
    struct error err;

    buffer_add(&text, data, size);
    if (toml_parse(text.data, text.size, "input", &toml, &err) < 0)
        return 0;
    for (size_t i = 0; i < toml.count; i++)
        MUST(toml.entries[i].start <= toml.entries[i].end && toml.entries[i].end <= size);
    return 0;
}
