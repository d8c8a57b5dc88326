/* Numbers in the worker's records and in the results. */
#pragma once

#include <math.h>

#include "base/json.h"

/* NAN if it is absent, so that every comparison with it is false. */
static inline double number_of(json_object *object, const char *key)
{
    json_object *number = json_get(object, key, json_type_double);

    number = number ? number : json_get(object, key, json_type_int);
    return number ? json_object_get_double(number) : NAN;
}

/* With six digits, unless it is whole; null if it is not finite. */
json_object *new_number(double value);

static inline void set_number(json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, new_number(value));
}
