/* A name that parses is safe as a path, and both its forms parse to the same. */
#include "store/reference.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autofree char *text = text_of(data, size);
    struct reference first, again;
    struct error err;

    free(registry_canonical_name(text));
    if (reference_parse(text, &first, &err) < 0)
        return 0;

    struct reference_text full = reference_full(&first);
    MUST(!strstr(full.text, "/..") && !strchr(full.text, '+') && !strchr(first.version, '/'));
    MUST(reference_parse(full.text, &again, &err) == 0 &&
         equal(reference_full(&again).text, full.text));
    MUST(reference_parse(reference_short(&first).text, &again, &err) == 0);
    MUST(equal(reference_full(&again).text, full.text));
    return 0;
}
