#pragma once

#include "image/import.h"

/* Makes an image of one layer from a one-file image, and appends its name to `loaded`. */
int load_squashfs(struct import *import, int fd, struct strlist *loaded, struct error *err);
