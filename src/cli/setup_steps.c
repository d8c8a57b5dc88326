#include "cli/setup_steps.h"

#include <stdio.h>

#include "cli/output.h"

/* As one would type it, or else in words. */
static char *title_of(struct exam *exam, const struct step *step)
{
    const char *link = json_get_string(step->after, "link");
    struct strlist words = {};

    if (step->kind == STEP_SYSFS)
        return say(exam, "write %s to %s", step->is_secret ? "the key" : step->value, step->path);
    if (step->kind == STEP_FILE)
        return link ? say(exam, "link %s to %s", step->path, link)
                    : say(exam, "%s %s",
                          !step->after   ? "remove"
                          : step->before ? "edit"
                                         : "write",
                          step->path);
    FOR_EACH (word, split(exam, step->command, " "))
        strlist_adopt(&words, shell_quote(word));

    char *title = say(exam, "$ %s", joined(exam, &words));
    strlist_clear(&words);
    return title;
}

/* Adds, each after `sign`, the lines of `text` that `other` lacks. */
static void add_difference(struct strlist *lines, char sign, const char *text, const char *other)
{
    autofree char *copy = xstrdup(text ? text : "");
    AUTO(strlist) others = {};

    strlist_split(&others, other ? other : "", "\n");
    for (char *rest = copy, *line; (line = next_line(&rest));) {
        autofree char *bare = xstrdup(line);

        if (*trim(bare) && !strlist_contains(&others, trim(bare)))
            strlist_adopt(lines, xasprintf("%c %s", sign, line));
    }
}

static void list_difference(const struct step *step, struct strlist *lines)
{
    const char *before = json_get_string(step->before, "text");
    const char *after = json_get_string(step->after, "text");

    if (!after || step->is_secret)
        return;
    add_difference(lines, '-', before, after);
    add_difference(lines, '+', after, before);
}

static bool starts_group(const struct plan *plan, size_t index)
{
    return index == 0 || plan->steps[index].reason != plan->steps[index - 1].reason;
}

static void print_plan(struct plan *plan)
{
    struct exam *exam = &plan->exam;

    for (size_t i = 0, number = 0; i < plan->count; i++) {
        AUTO(strlist) lines = {};

        if (starts_group(plan, i))
            printf("%s%2zu. %s\n", i ? "\n" : "", ++number,
                   make_printable(say(exam, "%s", plan->steps[i].reason)));
        printf("    %s\n", make_printable(title_of(exam, &plan->steps[i])));
        list_difference(&plan->steps[i], &lines);
        for (size_t j = 0; j < lines.count; j++)
            printf("      %s\n", make_printable(lines.items[j]));
    }
    if (plan->count == 0)
        puts(plan->is_undo ? "There is nothing to take back." : "There is nothing to change.");
    for (size_t i = 0; i < plan->notes.count; i++)
        printf("%sNote: %s\n", i == 0 && plan->count ? "\n" : "",
               make_printable(plan->notes.items[i]));
}

static json_object *step_to_json(struct exam *exam, const struct step *step)
{
    json_object *object = json_object_new_object();
    AUTO(strlist) words = {};

    json_set_string(object, "topic", step->topic);
    json_set_string(object, "reason", step->reason);
    json_set_string(object, "action", title_of(exam, step));
    if (step->path)
        json_set_string(object, "path", step->path);
    if (step->command)
        strlist_split(&words, step->command, " ");
    else
        list_difference(step, &words);
    json_set_strings(object, step->command ? "command" : "lines", &words);
    return object;
}

static json_object *plan_to_json(struct plan *plan)
{
    json_object *object = json_object_new_object(), *steps = json_object_new_array();

    for (size_t i = 0; i < plan->count && !plan->obstacle; i++)
        json_object_array_add(steps, step_to_json(&plan->exam, &plan->steps[i]));
    json_object_object_add(object, "steps", steps);
    json_set_strings(object, "notes", &plan->notes);
    json_set_flag(object, "reboot", plan->needs_reboot && !plan->obstacle);
    json_set_string(object, "obstacle", plan->obstacle);
    return object;
}

int show_plan(struct plan *plan, bool as_json, struct error *err)
{
    autojson json_object *description = as_json ? plan_to_json(plan) : nullptr;

    if (as_json)
        print_json(description);
    else if (!plan->obstacle)
        print_plan(plan);
    return plan->obstacle ? fail(err, ENOTSUP, "%s", plan->obstacle) : 0;
}

int apply_plan(struct plan *plan, struct error *err)
{
    size_t known_notes = plan->notes.count; /* that are still in sight */
    int result = plan_start(plan, err);

    for (size_t i = 0; i < plan->count; i++) {
        const struct step *step = &plan->steps[i];
        struct error problem;

        if (result < 0 && !step->is_final)
            continue;
        print_notice("[%zu/%zu] %s%s", i + 1, plan->count, title_of(&plan->exam, step),
                     step->command && plan->sysroot ? "  (not run in a sysroot)" : "");
        if (step->packages)
            known_notes = 0;
        if (plan_take_step(plan, step, &problem) == 0)
            continue;
        if (step->may_fail || result < 0)
            print_notice("%s; going on", problem.text);
        else
            *err = problem, result = -1;
    }
    for (size_t i = known_notes; i < plan->notes.count; i++)
        print_notice("%s", plan->notes.items[i]);
    return result < 0 ? -1 : plan_finish(plan, err);
}
