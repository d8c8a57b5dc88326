/* The plan that takes back a journal: services first, then files, packages, and what rests on
 * those. It is made from the host as it is, so it can be stopped and made again. */
#include "setup/engines.h"
#include "setup/file_state.h"
#include "setup/packages.h"

/* A unit or a setting may have gone by other means, which is no reason to stop. */
static void undo_commands(struct plan *plan, bool refreshes)
{
    AUTO(strlist) seen = {};

    for (size_t i = json_length(plan->journal.changes); i-- > 0;) {
        json_object *change = json_object_array_get_idx(plan->journal.changes, i);
        const char *command = json_get_string(change, "undo");

        if (!command || json_get_flag(change, "is_refresh") != refreshes ||
            strlist_contains(&seen, command) ||
            (equal(command, REVOKE_ENROLMENT) && !enrolment_waits(&plan->exam)))
            continue;
        strlist_add(&seen, command);
        plan_command(plan, "%s", command)->may_fail =
            !equal(command, plan->exam.distribution->rebuild_initramfs);
    }
}

/* The journal has the only copy of a file that gpubox removed. */
static void keep_beside(struct plan *plan, const char *path, json_object *state)
{
    const char *place;
    json_object *now = nullptr;
    struct error err;
    unsigned number = 0;

    do {
        place = say(&plan->exam, "%s.gpubox-%u", path, ++number);
        if (file_state_read(&plan->exam.host, place, &now, &err) < 0) {
            plan_refuse(plan, "%s", err.text);
            return;
        }
    } while (plan_keep(plan, now) && !file_state_is_same(now, state));

    struct step *step = plan_add(plan, STEP_FILE);
    step->path = place, step->after = state;
    plan_note(plan, "There is a new %s, so the one that gpubox set aside becomes %s.", path, place);
}

/* `states` has what the steps so far leave at each path. */
static void undo_file(struct plan *plan, json_object *change, json_object *states)
{
    const char *path = json_get_string(change, "path");
    json_object *before = json_object_object_get(change, "before"), *now, *after;
    struct error err;

    if (!json_object_object_get_ex(states, path, &now)) {
        if (file_state_read(&plan->exam.host, path, &now, &err) < 0) {
            if (err.code == EINVAL)
                plan_note(plan, "%s is no longer a file, and is left alone.", path);
            else
                plan_refuse(plan, "%s", err.text);
            return;
        }
        plan_keep(plan, now);
    }
    if (file_state_is_same(now, before))
        return;
    if (json_object_object_get_ex(change, "after", &after) && !file_state_is_same(now, after)) {
        if (before && !after)
            keep_beside(plan, path, before);
        else
            plan_note(plan, "%s has been edited since gpubox changed it, and is left alone.", path);
        return;
    }

    struct step *step = plan_add(plan, STEP_FILE);
    step->path = path, step->before = now, step->after = before;
    json_object_object_add(states, path, json_object_get(before));
}

void plan_undo(struct plan *plan, bool restarts_engines)
{
    autojson json_object *states = json_object_new_object();
    AUTO(strlist) topics = {};
    struct error err;

    plan->is_undo = true;
    strlist_clear(&plan->journal.done);
    if (!restarts_engines && guard_engine_packages(plan, nullptr, &err) < 0)
        plan_refuse(plan, "this would remove Docker, and %s", err.text);
    plan_about(plan, "commands", "Stop what gpubox started");
    undo_commands(plan, false);
    plan_about(plan, "files", "Put back the files that gpubox changed");
    for (size_t i = json_length(plan->journal.changes); i-- > 0;) {
        json_object *change = json_object_array_get_idx(plan->journal.changes, i);

        if (json_get_string(change, "path"))
            undo_file(plan, change, states);
        if (json_get_string(change, "topic"))
            journal_note(&topics, json_get_string(change, "topic"));
    }
    plan_about(plan, "packages",
               "Remove the packages that gpubox installed, unless others need them");
    plan_retraction(plan, restarts_engines ? nullptr : guard_engine_packages);
    plan_about(plan, "refresh", "Have the old files take effect");
    undo_commands(plan, true);
    plan_about(plan, "old-packages", "Install again the packages that gpubox removed");
    plan_reinstall(plan);
    for (size_t i = 0; i < topics.count; i++)
        plan_restart(plan, say(&plan->exam, "%s", topics.items[i]), restarts_engines);
    plan->needs_reboot = strlist_contains(&topics, "free-card") ||
                         (plan->exam.is_loaded && strlist_contains(&topics, "driver"));
}
