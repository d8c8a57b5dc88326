#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "cli/selection.h"
#include "sandbox/visit.h"

/* The root would keep the container's files mounted. Returns false while it waits for a GPU. */
static bool begin(const struct container *container, struct visit *visit)
{
    struct error problem;

    if (visit->socket <= 0 && visit_begin(container, visit, &problem) < 0)
        return problem.code != EAGAIN;
    tree_clear(&visit->root);
    return true;
}

static bool runs_anew(const struct store *store, const struct container *container)
{
    AUTO(container) now = {};

    return container_read(store, container->id.hex, &now) &&
           json_get_int(now.settings, "supervisor", 0) !=
               json_get_int(container->settings, "supervisor", 0);
}

/* Init tells the status, since the container may be removed or run again before it can be read. */
static int await_status(const struct store *store, struct container *container, struct visit *visit)
{
    while (!begin(container, visit))
        container_await_end(container, 0.2);

    int told = visit->socket > 0 ? visit_await_end(visit) : -1;
    visit_clear(visit);
    while (!container_await_end(container, 0.1) && !runs_anew(store, container))
        continue;
    container_refresh(container);
    return told >= 0 ? told : container_exit_status(container);
}

static int await_containers(const struct arguments *args, struct error *err)
{
    AUTO(selection) selection = {};

    if (selection_open(&selection, args, false, err) < 0)
        return -1;

    autofree struct visit *visits = xcalloc(selection.count + 1, sizeof *visits);
    for (size_t i = 0; i < selection.count; i++)
        begin(&selection.items[i].container, &visits[i]);
    for (size_t i = 0; i < selection.count; i++) {
        printf("%d\n", await_status(&selection.store, &selection.items[i].container, &visits[i]));
        fflush(stdout);
    }
    return selection.status;
}

const struct command wait_command = {
    .usage = "CONTAINER...",
    .examples = "gpubox wait train\n",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .run = await_containers,
};
