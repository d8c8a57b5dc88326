#pragma once

#include "doctor/exam.h"

/* Writes what an exam has recorded as a tar. Unpacked, that is a sysroot with the same findings. */
int bundle_write(struct exam *exam, const char *path, struct error *err);
