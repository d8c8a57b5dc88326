/* Whose a process is, from what every user of the machine may see of it. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

/* The command line that a supervisor gives itself. It tells others the container's name and image,
 * and hides the rest, such as a token given with -e. */
char *supervisor_title(const char *name, const char *image);

/* Adds "uid", "command" (its name alone), "container" and "image", as far as they are known. */
void describe_owner(pid_t pid, json_object *out);
/* 0 if the process is gone. */
pid_t parent_of(pid_t pid);
