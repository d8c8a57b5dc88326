/* Turns what the worker prints into the results that docs/selftest.md describes. */
#pragma once

#include "selftest/judge.h"

struct results;

/* For a caller that shows things as they happen. Any may be null. */
struct listener {
    void (*test_ended)(const struct results *results, json_object *test, void *context);
    void (*burn_went_on)(json_object *record, void *context);
    void (*library_spoke)(const char *line, bool is_nccl, void *context);
    void *context;
};

struct results {
    struct exam *exam;
    struct listener listener;
    json_object *gpus, *tests; /* arrays */
    size_t ended;              /* so many of the tests */
    bool has_started, is_done; /* the worker */
    char *error;               /* why no test could run, or null */
    const char *wait;          /* what the worker waits for; null for a GPU */
    double test_began;
    struct transport transport;
    struct history history;
};

void results_begin(struct results *results, struct exam *exam, struct listener listener);
void results_clear(struct results *results);
/* Takes any line, without its end. Returns whether it was a record. */
bool results_read(struct results *results, const char *line);
/* For a worker that has hung or crashed: its test fails, and those after it are skipped. */
void results_break_off(struct results *results, const char *reason);

/* The facts about the GPU that a test or a figure names; or null. */
json_object *results_gpu(const struct results *results, json_object *about);
size_t results_count(const struct results *results, const char *status);
/* "passed", "slow", "failed", or "skipped" if no test ran. */
const char *results_verdict(const struct results *results);
