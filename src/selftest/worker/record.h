/* The worker's records; selftest/protocol.h lists them. One is built at a time. */
#pragma once

#include "selftest/worker/gpu.h"

void record_begin(const char *event);
/* A null text, and a number that is not finite, are left out. */
void record_text(const char *key, const char *text);
void record_number(const char *key, double value);
void record_numbers(const char *key, const int *values, size_t count);
void record_end();

/* Begins a "figure", unless the GPU has a fault. */
bool figure_begin(const struct gpu *gpu, const char *name, double value);
/* A whole one. `detail` may be null. */
void record_figure(const struct gpu *gpu, const char *name, double value, const char *detail);
void record_omitted(const struct gpu *gpu, const char *name, const char *reason);
/* A sign of life. `wait` says what a time-out would now have waited for; null for the GPU. */
void record_waiting(const char *wait);
void record_note(const char *format, ...) PRINTF_LIKE(1);
