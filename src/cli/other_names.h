/* gpubox also answers to the names of NVIDIA's programs, and to gpubox-runtime. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"

/* Fills `words` with gpubox's own arguments for a call by any name. */
int translate_call(char **argv, struct strlist *words, struct error *err);
/* Appends the words, with ours in place of a long form of Docker's such as `container ls`. */
void shorten_command(char **rest, struct strlist *words);
