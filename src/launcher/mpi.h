/* Whether an image's MPI understands the launcher. One that does not says nothing: each process
 * takes itself for rank 0 of 1, and the job ends well with a wrong result. */
#pragma once

#include "base/tree.h"
#include "launcher/job.h"

/* `env` is the container's. An image with no MPI where its loader looks passes. */
int check_mpi(const struct job *job, const struct tree *image, const struct strlist *env,
              struct error *err);
/* The value of srun's --mpi that the image needs; null if it has no MPI. */
const char *slurm_plugin_for(const struct tree *image, const struct strlist *env);
