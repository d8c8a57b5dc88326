#include "selftest/number.h"

#include <stdio.h>

json_object *new_number(double value)
{
    char text[32];

    if (!isfinite(value))
        return nullptr;
    if (fabs(value) < 0x1p53 && value == (double)(int64_t)value)
        return json_object_new_int64((int64_t)value);
    snprintf(text, sizeof text, "%.6g", value);
    return json_object_new_double_s(value, text);
}
