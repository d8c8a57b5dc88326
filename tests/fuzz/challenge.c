/* A WWW-Authenticate header. */
#include "fuzz.h"
#include "registry/auth.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autofree char *text = text_of(data, size);
    AUTO(challenge) challenge = {};

    challenge_parse(text, &challenge);
    MUST(!challenge.realm || strlen(challenge.realm) < size);
    challenge_add_scope(&challenge, "repository:a:pull");
    MUST(strstr(challenge.scope, "repository:a:pull"));
    return 0;
}
