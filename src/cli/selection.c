#include "cli/selection.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "cli/output.h"

int selection_open(struct selection *selection, const struct arguments *args, bool may_be_missing,
                   struct error *err)
{
    if (store_open(&selection->store, err) < 0)
        return -1;
    for (size_t i = 0; i < args->operands.count; i++) {
        struct selected found = {args->operands.items[i]};

        if (container_find(&selection->store, found.text, &found.container, err) == 0)
            *array_append(selection->items, selection->count) = found;
        else if (!may_be_missing || err->code != ENOENT)
            selection_report(selection, 0, -1, err);
    }
    return 0;
}

void selection_report(struct selection *selection, size_t index, int result,
                      const struct error *err)
{
    if (result == 0) {
        puts(selection->items[index].text);
        return;
    }
    print_error(err);
    selection->status = EXIT_FAILURE;
}

void selection_clear(struct selection *selection)
{
    for (size_t i = 0; i < selection->count; i++)
        container_clear(&selection->items[i].container);
    free(selection->items);
    store_clear(&selection->store);
}
