#include "selftest/worker/record.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/cleanup.h"
#include "selftest/protocol.h"
#include "selftest/worker/sensors.h"

static struct buffer record;

void record_begin(const char *event)
{
    buffer_printf(&record, "{\"event\":\"%s\"", event);
}

void record_text(const char *key, const char *text)
{
    if (!text)
        return;
    buffer_printf(&record, ",\"%s\":\"", key);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        buffer_printf(&record, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    buffer_printf(&record, "\"");
}

void record_number(const char *key, double value)
{
    if (isfinite(value))
        buffer_printf(&record, ",\"%s\":%.15g", key, value);
}

void record_numbers(const char *key, const int *values, size_t count)
{
    buffer_printf(&record, ",\"%s\":[", key);
    for (size_t i = 0; i < count; i++)
        buffer_printf(&record, "%s%d", i > 0 ? "," : "", values[i]);
    buffer_printf(&record, "]");
}

/* A library may have left a line open. */
void record_end()
{
    autofree char *text = buffer_take(&record);

    printf("\n" RECORD_MARK "%s}\n", text);
}

bool figure_begin(const struct gpu *gpu, const char *name, double value)
{
    if (gpu->fault.code)
        return false;
    record_begin("figure");
    record_text("name", name);
    record_number("gpu", gpu->number);
    record_number("value", value);
    record_readings(sensors_read(gpu));
    return true;
}

void record_figure(const struct gpu *gpu, const char *name, double value, const char *detail)
{
    if (!figure_begin(gpu, name, value))
        return;
    record_text("detail", detail);
    record_end();
}

void record_omitted(const struct gpu *gpu, const char *name, const char *reason)
{
    record_begin("omitted");
    record_text("name", name);
    record_number("gpu", gpu->number);
    record_text("reason", reason);
    record_end();
}

void record_waiting(const char *wait)
{
    record_begin("waiting");
    record_text("text", wait);
    record_end();
}

void record_note(const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    record_begin("note");
    record_text("text", text);
    record_end();
}
