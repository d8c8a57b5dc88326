/* Each NAME.c here is a libFuzzer target; scripts/fuzz runs them. A target aborts if a property
 * does not hold. The usual build links it with replay.c, to run its seeds and what was found. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define MUST(condition)                                                                            \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

static inline char *text_of(const uint8_t *data, size_t size)
{
    return xstrndup(size ? (const char *)data : "", size);
}
