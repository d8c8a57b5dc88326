#pragma once

#include "cli/selection.h"

/* Starts each, as the options of `start` say. */
int start_selection(struct selection *selection, const struct arguments *args, struct error *err);
