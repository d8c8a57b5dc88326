#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "cli/selection.h"
#include "sandbox/visit.h"

/* A container with --rm may be gone before its status can be read, but its init says it too. */
static int await_status(struct container *container, struct visit *visit)
{
    struct error problem;

    while (visit->root.count == 0 && visit_begin(container, visit, &problem) < 0 &&
           problem.code == EAGAIN)
        container_await_end(container, 0.2);

    int told = visit->root.count > 0 ? visit_await_end(visit) : -1;
    visit_clear(visit); /* it would keep the container's files mounted */
    container_await_end(container, -1);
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
        visit_begin(&selection.items[i].container, &visits[i], err);
    for (size_t i = 0; i < selection.count; i++) {
        printf("%d\n", await_status(&selection.items[i].container, &visits[i]));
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
