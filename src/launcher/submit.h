/* Job files for schedulers. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/strlist.h"

struct submission {
    const char *image;      /* as the job names it */
    struct strlist command; /* for a container universe, with the image's entrypoint */
    struct strlist inputs, outputs;
    uint64_t gpus, cpus, nodes; /* the first two on each node */
    uint64_t memory, disk;      /* bytes */

    /* What the image needs; null if unknown. */
    const char *least_capability, *most_capability, *least_driver, *least_cuda;

    const char *bundle; /* HTCondor: the archive that has gpubox; else the site's runtime runs it */
    const char *image_url;  /* HTCondor: of the one-file image, if it is staged */
    const char *job_length; /* of CHTC's GPU Lab; null for none */
    const char *time;       /* Slurm's limit; null for the partition's */
    const char *mpi;        /* Slurm's plug-in; null for none */
};

/* Text that a job file cannot hold as text is an error. */
int format_for_htcondor(const struct submission *job, struct buffer *out, struct error *err);
int format_for_slurm(const struct submission *job, struct buffer *out, struct error *err);
void submission_clear(struct submission *job);
