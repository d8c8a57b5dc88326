#pragma once

#include "cli/selection.h"

#define STOP_OPTIONS                                                                               \
    {"signal", 's', "SIGNAL", "Ask with this, not with the image's signal or TERM"},               \
        {"timeout", 't', "SECONDS", "Kill it after so long: 10 by default, -1 for never", "time"}

/* Stops them all side by side, as those options say. With `reports`, it names each. */
int stop_selection(struct selection *selection, const struct arguments *args, bool reports,
                   struct error *err);
