/* The containers that a command's operands name. One that fails does not stop the others. */
#pragma once

#include "cli/command.h"
#include "store/container.h"

struct selected {
    const char *text; /* as it was typed */
    struct container container;
};

struct selection {
    struct store store;
    struct selected *items;
    size_t count;
    int status; /* the command's: 1 once anything has failed */
};

/* Those that are not there are reported, unless `may_be_missing`, and left out. */
int selection_open(struct selection *selection, const struct arguments *args, bool may_be_missing,
                   struct error *err);
/* Prints the operand, as Docker does, if `result` is 0, and else the error. */
void selection_report(struct selection *selection, size_t index, int result,
                      const struct error *err);
void selection_clear(struct selection *selection);
