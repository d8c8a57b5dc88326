#include "cli/stop.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/service.h"
#include "sandbox/stop.h"

int stop_selection(struct selection *selection, const struct arguments *args, bool reports,
                   struct error *err)
{
    const char *signal = option_value(args, "signal"), *timeout = option_value(args, "timeout");
    int number = parse_signal(signal);
    double start = clock_now();
    uint64_t seconds = 0;

    if (signal && !number)
        return fail_usage(err, "--signal %s: expected a name such as TERM, or a number", signal);
    if (timeout && !equal(timeout, "-1") && !parse_number(timeout, INT32_MAX, &seconds))
        return fail_usage(err, "--timeout %s: expected a number of seconds", timeout);
    for (size_t i = 0; i < selection->count; i++) {
        const struct container *container = &selection->items[i].container;

        service_halt(container);
        container_signal(container, number ? number : container_stop_signal(container), err);
    }
    for (size_t i = 0; i < selection->count; i++) {
        const struct container *container = &selection->items[i].container;
        double left =
            (timeout ? (double)seconds : container_stop_seconds(container)) - (clock_now() - start);
        int result = container_stop_within(container,
                                           equal(timeout, "-1") ? -1
                                           : left > 0           ? left
                                                                : 0,
                                           err);

        if (result < 0 || reports)
            selection_report(selection, i, result, err);
    }
    return selection->status;
}

static int stop_containers(const struct arguments *args, struct error *err)
{
    AUTO(selection) selection = {};

    if (selection_open(&selection, args, false, err) < 0)
        return -1;
    return stop_selection(&selection, args, true, err);
}

const struct command stop_command = {
    .usage = "CONTAINER...",
    .description = "Its files stay, and 'gpubox start' runs it again.\n",
    .examples = "gpubox stop train\n"
                "gpubox stop -t 60 $(gpubox ps -q)\n",
    .options = (const struct option_spec[]){STOP_OPTIONS, {}},
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .run = stop_containers,
};
