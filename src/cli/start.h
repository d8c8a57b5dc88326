#pragma once

#include "cli/selection.h"

int check_gpu_options(const struct arguments *args, struct error *err);
/* Starts each, as the options of `start` say. */
int start_selection(struct selection *selection, const struct arguments *args, struct error *err);
