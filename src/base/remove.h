#pragma once

#include "base/error.h"

/* As rm -rf on `name` in `dir`. It follows no link, gets through directories of mode 0000, and
 * needs neither stack nor descriptors for depth. A name that is already gone is no error. */
int remove_tree(int dir, const char *name, struct error *err);
