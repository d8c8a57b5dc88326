/* How doctor and check show what they found. */
#pragma once

#include "doctor/report.h"

/* A word such as "ok" or "error", in its colour, and padded to `width`. */
void print_mark(const char *word, enum severity severity, int width);
/* The worst first, each with its evidence and its fix. */
void print_findings(const struct report *report);
/* One line, for run to pass on. */
void print_finding_briefly(const struct finding *finding);
