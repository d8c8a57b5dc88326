/* Sets a measurement beside what the hardware should give. */
#pragma once

#include "doctor/exam.h"
#include "selftest/transport.h"

/* What earlier figures of the same test have shown. It starts as {}. */
struct history {
    double fastest_copy, single_speed;
};

/* All that a figure is judged by. */
struct evidence {
    struct exam *exam;
    json_object *gpu;    /* its facts */
    json_object *record; /* a "figure", or one that was "omitted" */
    const struct transport *transport;
    struct history *history;
};

/* The figure as the results have it (docs/selftest.md); null if the name is unknown. */
json_object *judge_figure(const struct evidence *evidence);
