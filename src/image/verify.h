/* Finding damage in images. Whatever is damaged loses its mark, and whatever proves sound after a
 * power cut gets it back. */
#pragma once

#include "base/strlist.h"
#include "store/store.h"

/* It remembers its verdicts, so that a layer of several images is read once. */
struct verifier {
    const struct store *store;
    struct layer_verdict *verdicts;
    size_t count;
    struct strlist dropped; /* damaged layers that belong to no image */
};

/* Adds a line to `problems` for each fault. */
void verify_image(struct verifier *verifier, const char *key, struct strlist *problems);
/* Checks the layers that count as whole and have not been checked yet. */
void verify_spare_layers(struct verifier *verifier);
void verifier_clear(struct verifier *verifier);
