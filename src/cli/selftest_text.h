/* How selftest shows its results to people. */
#pragma once

#include "selftest/results.h"

struct display {
    const struct strlist *named; /* the parts that were asked for by name, and are shown in full */
    const char *place;           /* "" or "Rank 3 on node7, " */
    bool has_begun;
    json_object *gpu; /* that the last heading named; null for all */
};

void print_test(struct display *display, const struct results *results, json_object *test);
void print_summary(const struct results *results, double seconds);
/* On stderr. */
void print_burn_progress(json_object *record, double seconds);
