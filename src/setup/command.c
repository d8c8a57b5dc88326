#include "setup/command.h"

#include "base/process.h"

constexpr int QUESTION_SECONDS = 900;

/* Nothing stops to ask, and Ubuntu's needrestart, which would restart engines, stays out. */
#define SURROUNDINGS                                                                               \
    "env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C "              \
    "DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "

static const char *const *words_of(struct plan *plan, const char *command)
{
    return (const char *const *)split(&plan->exam, say(&plan->exam, SURROUNDINGS "%s", command),
                                      " ");
}

static int fail_with(const char *command, int status, struct error *err)
{
    return fail(err, EIO, "'%.300s' failed with status %d", command, status);
}

int command_run(struct plan *plan, const char *command, bool asks, struct error *err)
{
    const int stdio[] = {asks ? STDIN_FILENO : -1, STDERR_FILENO, STDERR_FILENO};
    pid_t pid = process_start(words_of(plan, command), stdio, err);
    int status = pid < 0 ? -1 : process_wait(pid);

    return status > 0 ? fail_with(command, status, err) : status;
}

char **command_ask(struct plan *plan, const char *command, int *status, struct error *err)
{
    AUTO(buffer) output = {};
    int result = process_capture(words_of(plan, command), nullptr, QUESTION_SECONDS, &output, err);

    if (result > 0 && !status)
        result = fail_with(command, result, err);
    if (status)
        *status = result;
    return result < 0 ? nullptr : split(&plan->exam, output.size ? output.data : nullptr, "\n");
}
