/* Errors that say which object failed, why, and what to do next.
 *
 * A function that can fail takes a `struct error *` last. It returns -1 (or null) after filling it
 * in, and leaves its outputs safe to release. Only src/cli prints an error. */
#pragma once

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

struct error {
    int code; /* an errno value, for callers that treat one cause differently */
    char text[1024];
};

void error_set(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3);
void error_set_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);
void error_append(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* These are macros so that the compiler and the analyser can see the -1. */

/* Reports a failure in our own words. */
#define fail(err, code, ...) (error_set((err), (code), __VA_ARGS__), -1)
/* Reports a failed system call as "<message>: <strerror(errno)>". */
#define fail_errno(err, ...) (error_set_errno((err), __VA_ARGS__), -1)
/* Passes on an error that is already set, as "<message>: <its text>". */
#define fail_within(err, ...) (error_prefix((err), __VA_ARGS__), -1)
