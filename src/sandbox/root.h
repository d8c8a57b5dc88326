#pragma once

#include "sandbox/spec.h"

/* In a new user and mount namespace: builds the container's file tree and makes it the root. */
int enter_root(const struct sandbox *sandbox, struct error *err);
