#include <stdio.h>

#include "base/cleanup.h"
#include "cli/command.h"
#include "cli/output.h"
#include "store/container.h"
#include "store/item.h"

static int remove_one(const struct store *store, const char *text, bool force, struct error *err)
{
    AUTO(container) container = {};

    if (container_find(store, text, &container, err) < 0)
        return force && err->code == ENOENT ? 0 : -1;
    if (container.running && !force)
        return fail(err, EBUSY, "the container %s is running; -f kills it", text);
    if ((container.running && container_kill(store, &container, err) < 0) ||
        container_remove(store, &container, err) < 0)
        return -1;
    puts(text);
    return 0;
}

static int remove_containers(const struct arguments *args, struct error *err)
{
    AUTO(store) store = {};
    int status = 0;

    if (store_open(&store, err) < 0)
        return -1;
    for (size_t i = 0; i < args->operands.count; i++) {
        if (remove_one(&store, args->operands.items[i], option_is_set(args, "force"), err) < 0) {
            print_notice("%s", err->text);
            status = EXIT_FAILURE;
        }
    }
    store_settle_later(&store, false);
    return status;
}

const struct command rm_command = {
    .usage = "CONTAINER...",
    .examples = "gpubox rm first-try\n"
                "gpubox rm $(gpubox ps -aq)\n",
    .options =
        (const struct option_spec[]){{"force", 'f', nullptr, "Kill it if it is running"}, {}},
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .run = remove_containers,
};
