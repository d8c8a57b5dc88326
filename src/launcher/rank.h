/* What a container needs of its launcher, to be a task of a job or one rank of several. */
#pragma once

#include "launcher/job.h"
#include "sandbox/spec.h"

/* Shares the host's namespaces. Options that are read afterwards can undo that. */
void rank_share_namespaces(struct sandbox *sandbox);
/* Goes between the image's variables and the user's. */
void job_pass_variables(const struct job *job, bool is_rank, struct strlist *env);
/* Adds the launcher's directories and its socket, and a HOME to write in. */
void rank_add_files(struct sandbox *sandbox);
