#include "base/cleanup.h"
#include "cli/selection.h"
#include "sandbox/service.h"
#include "sandbox/stop.h"
#include "store/item.h"

static int remove_one(const struct store *store, const struct container *container, bool force,
                      struct error *err)
{
    if ((force && container_stop_within(container, 0, err) < 0) ||
        container_remove(store, container, err) < 0)
        return -1;
    service_remove(container);
    return 0;
}

static int remove_containers(const struct arguments *args, struct error *err)
{
    bool force = option_is_set(args, "force");
    AUTO(selection) selection = {};

    if (selection_open(&selection, args, force, err) < 0)
        return -1;
    for (size_t i = 0; i < selection.count; i++)
        selection_report(&selection, i,
                         remove_one(&selection.store, &selection.items[i].container, force, err),
                         err);
    store_settle_later(&selection.store, false);
    return selection.status;
}

const struct command rm_command = {
    .usage = "CONTAINER...",
    .examples = "gpubox rm first-try\n"
                "gpubox rm $(gpubox ps -aq)\n",
    .options =
        (const struct option_spec[]){
            {"force", 'f', nullptr, "Kill it if it is running"},
            {"volumes", 'v', nullptr,
             "Remove its volumes that have no name, as is the case anyway"},
            {},
        },
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .run = remove_containers,
};
