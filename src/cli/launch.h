/* Bringing a container up and supervising it: what `run` and `start` share. */
#pragma once

#include "cli/command.h"
#include "cli/held_image.h"
#include "gpu/mps.h"
#include "launcher/job.h"
#include "sandbox/supervisor.h"
#include "store/log.h"

struct launch {
    const struct arguments *args; /* those of `run` */
    json_object *recipe;          /* for a container that is started again; not owned */
    enum {
        LAUNCH_ATTACHED,
        LAUNCH_DETACHED,
        LAUNCH_SERVICE /* detached, and started by systemd */
    } mode;
    const char *announcement; /* printed once a detached one runs; null for its id */

    struct job job;
    bool is_rank;
    int ranks; /* the file by which they find each other, unless 0 */
    struct store store;
    struct held_image held;
    struct container container;
    struct sandbox sandbox;
    struct cgroup cgroup;

    struct gpu_plan gpus;
    struct mps mps;
    int cache; /* of CUDA's compiler, unless 0 */

    int caller;    /* of a detached one: a pipe to the process that waits for the start, unless 0 */
    bool is_alone; /* nobody waits any more, or reads what we print */
    struct log_writer log;
};

/* Returns the command's exit status; for a detached one, 0 once it runs. Without a recipe it makes
 * the container; with one, the store is open and the container has been found. */
int launch_container(struct launch *launch, struct error *err);
void launch_clear(struct launch *launch);
int launch_open_log(struct launch *launch, struct error *err);
/* To the user, or to the log once the user has gone. */
void launch_tell(void *launch, const char *line);

/* launch_image.c */
/* Holds the image, and fills the sandbox from it and from the options. */
int launch_describe(struct launch *launch, struct error *err);
/* Turns the source of each mount into an absolute path that exists. */
int launch_provide_mounts(struct launch *launch, struct error *err);
/* Mounts the files of a container that was found and does not run, in namespaces that this process
 * enters, and returns their root. */
int launch_mount_files(struct launch *launch, bool only_reads, struct error *err);

/* launch_gpus.c */
int launch_add_gpus(struct launch *launch, struct error *err);
/* Says so if `check` finds that the image cannot use them. */
void launch_tell_if_unfit(struct launch *launch);

/* launch_detached.c */
typedef int launch_step(struct launch *launch, struct error *err);
/* Calls `rest` in a process that outlives this one, and waits until that lets go or fails. */
int launch_detach(struct launch *launch, launch_step *rest, struct error *err);
/* In that process: the caller may go on. */
void launch_let_go(void *launch);
/* Gives the container a cgroup for its limits, and takes it out of a login that would end it. */
int launch_leave_login(struct launch *launch, struct error *err);
/* Has systemd start a container that has --restart. Returns as launch_container() does. */
int launch_as_service(struct launch *launch, struct error *err);
