/* What rules find. A rule calls found(), and then adds evidence and a fix to that finding. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "base/pool.h"

#define OR_SETUP "# or run 'sudo gpubox setup --apply'"

enum severity {
    SEVERITY_INFO,
    SEVERITY_WARNING,
    SEVERITY_ERROR
};

struct finding {
    const char *id;
    int layer;
    enum severity severity;
    char *summary;
    struct buffer evidence, fix; /* lines */
    bool setup_mends;
};

struct report {
    struct finding *findings;
    size_t count;
    /* Of the rule that is being tried. */
    const char *id;
    int layer;
    struct pool pool; /* for whatever the rules and their facts make */
};

void found(struct report *report, enum severity severity, const char *format, ...) PRINTF_LIKE(3);
void because(struct report *report, const char *format, ...) PRINTF_LIKE(2);
/* A command to paste, or a line that starts with "# " for what is done by hand. */
void remedy(struct report *report, const char *format, ...) PRINTF_LIKE(2);
/* Says that `gpubox setup` mends it. */
void remedy_by_setup(struct report *report);
/* Outsiders' text as one word of such a command. */
const char *quoted(struct report *report, const char *text);

/* The first finding of that severity in a layer up to `last_layer`, or null. */
const struct finding *report_first(const struct report *report, enum severity severity,
                                   int last_layer);
const char *severity_name(enum severity severity);
json_object *report_to_json(const struct report *report);
void report_clear(struct report *report);
