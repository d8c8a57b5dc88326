/* The live screen of `gpus --watch`. */
#pragma once

#include <termios.h>

#include "base/json.h"
#include "host/gpus.h"

constexpr int HISTORY = 256;

struct screen {
    bool is_open, has_keys;
    struct termios cooked;
    int signals;
    int8_t loads[MAX_GPUS][HISTORY]; /* the newest last; -1 for unknown */
};

void screen_open(struct screen *screen);
/* Shows a status for `seconds`. Returns false if the user has had enough. */
bool screen_show(struct screen *screen, json_object *status, double seconds);
void screen_clear(struct screen *screen);
