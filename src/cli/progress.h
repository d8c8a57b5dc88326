#pragma once

#include "image/transfer.h"

/* On a terminal, a bar for each layer under way and one for all; elsewhere, a line for each layer
 * as it ends. */
progress_function show_progress, show_upload_progress;
