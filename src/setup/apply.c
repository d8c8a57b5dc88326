/* Carries out a plan. Each step is put in the journal first, and can be taken twice. */
#include <fcntl.h>

#include "base/file.h"
#include "base/tree.h"
#include "setup/command.h"
#include "setup/file_state.h"
#include "setup/transaction.h"

static bool records(const struct plan *plan)
{
    return plan->is_recorded && !plan->is_undo;
}

static int save(struct plan *plan, struct error *err)
{
    return records(plan) ? journal_write(&plan->journal, &plan->exam.host, err) : 0;
}

/* Once an undo has begun, nothing counts as done, and there is nothing to carry on with. */
int plan_start(struct plan *plan, struct error *err)
{
    struct journal *journal = &plan->journal;

    umask(022);
    if (!plan->is_recorded || plan->count == 0)
        return 0;
    if (plan->is_undo) {
        strlist_clear(&journal->done);
        strlist_clear(&journal->unfinished);
        json_object_put(take_pointer(journal->wish));
    }
    for (size_t i = 0; i < plan->count && !plan->is_undo; i++)
        journal_note(&journal->unfinished, plan->steps[i].topic);
    return journal_write(journal, &plan->exam.host, err);
}

int plan_finish(struct plan *plan, struct error *err)
{
    struct journal *journal = &plan->journal;

    for (size_t i = 0; plan->is_undo && i < json_length(journal->changes); i++) {
        const char *path = json_get_string(json_object_array_get_idx(journal->changes, i), "path");
        if (path)
            file_state_sweep(&plan->exam.host, path);
    }
    if (plan->is_undo)
        return journal_remove(journal, &plan->exam.host, err);
    if (journal->unfinished.count == 0)
        return 0;
    strlist_clear(&journal->unfinished);
    json_object_put(take_pointer(journal->wish));
    return save(plan, err);
}

static json_object *record_file(struct plan *plan, const struct step *step, json_object *before)
{
    json_object *change = journal_add_change(&plan->journal, step->topic);

    json_set_string(change, "path", step->path);
    json_object_object_add(change, "before", json_object_get(before));
    missing_folders(&plan->exam.host, step->path, &plan->journal.folders);
    return change;
}

/* The topic's commands have not seen the file as it will be. */
static void forget_commands(struct plan *plan, const char *topic)
{
    struct strlist *done = &plan->journal.done;

    for (size_t i = done->count; i-- > 0;)
        if (after_prefix(done->items[i], say(&plan->exam, "%s ", topic)))
            strlist_remove(done, i);
}

static int change_file(struct plan *plan, const struct step *step, struct error *err)
{
    autojson json_object *now = nullptr;

    if (file_state_read(&plan->exam.host, step->path, &now, err) < 0)
        return -1;
    if (file_state_is_same(now, step->after))
        return 0;
    if (!file_state_is_same(now, step->before))
        return fail(err, EAGAIN, "%s has changed since the plan was made", step->path);
    if (records(plan)) {
        json_object_object_add(record_file(plan, step, now), "after", json_object_get(step->after));
        forget_commands(plan, step->topic);
    }
    return save(plan, err) < 0 ? -1
                               : file_state_put(&plan->exam.host, step->path, step->after, err);
}

static int write_sysfs(struct plan *plan, const struct step *step, struct error *err)
{
    autoclose int fd = open_in_root(plan->exam.host.root, step->path, O_WRONLY | O_TRUNC, 0);

    if (fd < 0 || fd_write_all(fd, step->value, strlen(step->value)) < 0)
        return fail_errno(err, "cannot write to %s", step->path);
    return 0;
}

static void record_undo(struct plan *plan, const struct step *step)
{
    json_object *change = journal_add_change(&plan->journal, step->topic);

    json_set_string(change, "undo", step->undo);
    json_set_flag(change, "is_refresh", step->is_refresh);
}

/* Leaves in `change` the record of the file that the command is to make, if there is one. */
static int record_command(struct plan *plan, const struct step *step, json_object **change,
                          struct error *err)
{
    autojson json_object *state = nullptr;

    if (step->undo)
        record_undo(plan, step);
    if (step->packages && transaction_record(plan, step, err) < 0)
        return -1;
    if (step->path && !plan->sysroot) {
        if (file_state_read(&plan->exam.host, step->path, &state, err) < 0)
            return -1;
        *change = record_file(plan, step, state);
    }
    return step->undo || step->packages || *change ? save(plan, err) : 0;
}

static int run_command(struct plan *plan, const struct step *step, struct error *err)
{
    json_object *change = nullptr, *made;
    struct error ignored;

    if (records(plan) && record_command(plan, step, &change, err) < 0)
        return -1;

    int result = plan->sysroot                ? 0
                 : step->kind == STEP_RETRACT ? transaction_retract(plan, step, err)
                                              : command_run(plan, step->command, step->asks, err);
    /* Also after a failure, or undo would take a file that the user puts there for ours. */
    if (change && file_state_read(&plan->exam.host, step->path, &made, &ignored) == 0) {
        json_object_object_add(change, "after", made);
        save(plan, &ignored);
    }
    if (result < 0)
        return -1;
    journal_note(&plan->journal.done, say(&plan->exam, "%s %s", step->topic, step->command));
    return save(plan, err);
}

int plan_take_step(struct plan *plan, const struct step *step, struct error *err)
{
    if (step->guard && step->guard(plan, step, err) < 0)
        return -1;

    int result = step->kind == STEP_FILE    ? change_file(plan, step, err)
                 : step->kind == STEP_SYSFS ? write_sysfs(plan, step, err)
                                            : run_command(plan, step, err);
    if (result < 0 && step->advice)
        error_append(err, "; %s", step->advice);
    return result;
}
