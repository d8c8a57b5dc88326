/* How a container was started, kept so that `start` can do the same again. */
#pragma once

#include "cli/command.h"
#include "store/container.h"

struct recipe {
    json_object *stored;   /* "options", "image", "command", "env", "directory", "visible" */
    struct strlist words;  /* what `args` points into */
    struct arguments args; /* as if for `run` */
};

/* `env` is the container's, before its GPUs are added. */
int recipe_write(const struct container *container, const struct arguments *args,
                 const struct strlist *env, struct error *err);
/* The GPU options among `changes` (may be null) take the place of those that it had. */
int recipe_read(const struct container *container, const struct arguments *changes,
                struct recipe *recipe, struct error *err);
/* Gives this process the variables by which the container's GPUs were chosen. */
void recipe_restore_variables(const struct recipe *recipe);
/* Stores what was read, with its changes. */
int recipe_update(const struct container *container, const struct recipe *recipe,
                  struct error *err);
void recipe_clear(struct recipe *recipe);
