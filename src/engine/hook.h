/* OCI hooks. Each reads the container's state from stdin, and ignores its environment and its
 * working directory, which can be the image's. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"

/* What Docker's --gpus calls: gives the container, whose namespaces are made, all of the plan. */
int hook_prestart(struct error *err);
/* What a CDI file calls: makes the links and files that CDI cannot express. `words` come from
 * cdi_generate(). */
int hook_cdi(char **words, struct error *err);
