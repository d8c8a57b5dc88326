/* Changes to a host, as plain data. Making a plan changes nothing.
 *
 * A planner names its topic and its reason with plan_about(), and then says how the host is to be.
 * What is so already adds no step. Every string lasts as long as the plan. */
#pragma once

#include "doctor/host_rules.h"
#include "setup/journal.h"

struct plan;

enum step_kind {
    STEP_FILE,    /* takes `path` from the state `before` to `after` */
    STEP_SYSFS,   /* writes `value` to `path` */
    STEP_COMMAND, /* runs `command`, which may make the file `path` */
    STEP_INSTALL, /* a command that installs `packages` */
    STEP_REMOVE,  /* one that removes them */
    STEP_RETRACT, /* one that removes those of them that nothing else has come to need */
};

struct step {
    enum step_kind kind;
    const char *topic, *reason;
    const char *path, *value;
    json_object *before, *after;
    /* Words with spaces between them; no shell sees them. `undo` may be null. */
    const char *command, *undo;
    char **packages;
    unsigned last_branch; /* of the driver that they may bring; 0 for any */
    const char *advice;   /* for when it fails, or null */
    bool is_refresh;      /* it makes changed files take effect, and so runs after an undo too */
    bool is_secret;       /* its text is not shown */
    bool asks;            /* it reads the terminal */
    bool may_fail;
    bool is_final; /* it is tried even after a failure */
    /* Unless null, the last look at the host before the step, which can forbid it. */
    int (*guard)(struct plan *plan, const struct step *step, struct error *err);
};

struct plan {
    struct exam exam;
    const char *sysroot; /* null for this machine */
    int lock;            /* unless 0 */
    struct journal journal;
    bool is_recorded; /* its steps go into the journal */
    bool is_undo;

    struct step *steps;
    size_t count;
    struct strlist notes; /* what is left to the user */
    const char *obstacle; /* unless null, why nothing can be done */
    bool needs_reboot;

    const char *topic, *reason;             /* of the steps that are being added */
    struct step unneeded;                   /* stands in for a step that is not added */
    struct strlist coming;                  /* packages that earlier steps install */
    bool has_package_lists, has_repository; /* they are fresh; it is NVIDIA's */
};

/* `journal` is the name of the record to keep, or null for none. With `to_apply`, it first makes
 * sure of the rights, and that no other gpubox is changing the host. */
int plan_begin(struct plan *plan, const char *sysroot, const char *journal, bool to_apply,
               struct error *err);
void plan_clear(struct plan *plan);

void plan_about(struct plan *plan, const char *topic, const char *format, ...) PRINTF_LIKE(3);
/* Whether an earlier plan had steps on this topic, and was stopped. */
bool plan_resumes(const struct plan *plan, const char *topic);
bool plan_has_topic(const struct plan *plan, const char *topic);
void plan_note(struct plan *plan, const char *format, ...) PRINTF_LIKE(2);
void plan_refuse(struct plan *plan, const char *format, ...) PRINTF_LIKE(2);

/* Each returns its step, for the caller to fill in more. That holds until the next is added. */
struct step *plan_add(struct plan *plan, enum step_kind kind);
/* A whole file of gpubox's. One that has been edited since gpubox wrote it is left alone. */
struct step *plan_file(struct plan *plan, const char *path, const char *text);
/* Somebody else's file, with `text` made from what plan_read() gave. */
struct step *plan_edit(struct plan *plan, const char *path, const char *text);
struct step *plan_link(struct plan *plan, const char *path, const char *target);
struct step *plan_removal(struct plan *plan, const char *path);
struct step *plan_sysfs(struct plan *plan, const char *path, const char *value);
struct step *plan_command(struct plan *plan, const char *format, ...) PRINTF_LIKE(2);
/* Not added if it has run since the boot, unless this topic changes a file. */
struct step *plan_refresh(struct plan *plan, const char *command);

/* A file's text after the steps so far, "" if there is none, or null after a refusal. */
const char *plan_read(struct plan *plan, const char *path);
/* Whether this command of the present topic has been printed for a sysroot, where that counts as
 * having run it. */
bool plan_has_printed(struct plan *plan, const char *command);
/* Keeps the reference until the plan ends. */
json_object *plan_keep(struct plan *plan, json_object *object);

/* Carries out one step. Between plan_start() and plan_finish(), each is given in turn. */
int plan_start(struct plan *plan, struct error *err);
int plan_take_step(struct plan *plan, const struct step *step, struct error *err);
int plan_finish(struct plan *plan, struct error *err);

/* Fills the plan with the steps that take back what the journal has. */
void plan_undo(struct plan *plan, bool restarts_engines);
