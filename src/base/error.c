#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Builds the text aside, since the arguments may point into the error itself. When it is too long
 * the message gives way, because the cause matters more than the end of a long path. */
__attribute__((format(printf, 3, 0))) static void compose(struct error *err, const char *cause,
                                                          const char *format, va_list args)
{
    char text[sizeof err->text];
    size_t tail = *cause ? strnlen(cause, sizeof text * 3 / 4) + strlen(": ") : 0;

    vsnprintf(text, sizeof text - tail, format, args);
    size_t length = strlen(text);
    if (*cause)
        snprintf(text + length, sizeof text - length, ": %s", cause);
    memcpy(err->text, text, strlen(text) + 1);
}

void error_set(struct error *err, int code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, "", format, args);
    va_end(args);
    err->code = code;
}

void error_set_errno(struct error *err, const char *format, ...)
{
    char scratch[128];
    va_list args;

    err->code = errno;
    va_start(args, format);
    compose(err, strerror_r(err->code, scratch, sizeof scratch), format, args);
    va_end(args);
    errno = err->code;
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, err->text, format, args);
    va_end(args);
}

void error_append(struct error *err, const char *format, ...)
{
    size_t length = strlen(err->text);
    va_list args;

    va_start(args, format);
    vsnprintf(err->text + length, sizeof err->text - length, format, args);
    va_end(args);
}
