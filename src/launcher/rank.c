#include "launcher/rank.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "sandbox/mount_options.h"

#define FOR_ANY_JOB "*_NUM_THREADS OMP_THREAD_LIMIT GOMAXPROCS PYTHON_CPU_COUNT SLURM_ARRAY_*"
#define FOR_RANKS                                                                                  \
    "PMIX_* PMI_* OMPI_* PRTE_* SLURM_* SLURMD_* MPI_LOCAL* MPIR_CVAR_* I_MPI_* NCCL_* UCX_* "     \
    "FI_* GLOO_* HOROVOD_* TORCHELASTIC_* TORCH_NCCL_* GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK "     \
    "ROLE_NAME ROLE_WORLD_SIZE RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR "           \
    "MASTER_PORT _CONDOR_PROCNO _CONDOR_NPROCS"
/* A secret, and the places of the host's own MPI. */
#define NEVER "SLURM_JWT *_PREFIX *_ROOT *_DATADIR *_component_path FI_PROVIDER_PATH"

static bool fits(const char *name, const struct strlist *patterns)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], name, 0) == 0)
            return true;
    return false;
}

void rank_share_namespaces(struct sandbox *sandbox)
{
    sandbox->network = NETWORK_HOST;
    sandbox->shares_ipc = sandbox->shares_pids = true;
}

void job_pass_variables(const struct job *job, bool is_rank, struct strlist *env)
{
    AUTO(strlist) wanted = {};
    AUTO(strlist) unwanted = {};

    if (job->scheduler) { /* which GPUs a job has is not for an image to say */
        env_put(env, "NVIDIA_VISIBLE_DEVICES");
        env_put(env, "CUDA_VISIBLE_DEVICES");
    }
    if (is_rank) { /* nor where its ranks meet */
        env_put(env, "MASTER_ADDR");
        env_put(env, "MASTER_PORT");
    }
    if (!job->scheduler && !is_rank)
        return;
    strlist_split(&wanted, is_rank ? FOR_ANY_JOB " " FOR_RANKS : FOR_ANY_JOB, " ");
    strlist_split(&unwanted, NEVER, " ");
    for (char **entry = environ; *entry; entry++) {
        autofree char *name = xstrndup(*entry, strcspn(*entry, "="));

        if (fits(name, &wanted) && !fits(name, &unwanted))
            env_put(env, *entry);
    }
}

/* At the path that it has on the host, unless that is already mounted. */
static void share(struct sandbox *sandbox, const char *path, bool read_only)
{
    autofree char *clean =
        path && *path == '/' && access(path, F_OK) == 0 ? path_clean(path) : nullptr;

    if (is_empty(clean))
        return;
    for (size_t i = 0; i < sandbox->mount_count; i++)
        if (equal(sandbox->mounts[i].target + 1, clean))
            return;
    *array_append(sandbox->mounts, sandbox->mount_count) =
        (struct mount){MOUNT_BIND, xstrdup(path), xasprintf("/%s", clean), read_only};
}

void rank_add_files(struct sandbox *sandbox)
{
    const char *errors = getenv("TORCHELASTIC_ERROR_FILE");
    autofree char *folder = errors ? path_parent(errors) : nullptr;

    share(sandbox, getenv("PMIX_SERVER_TMPDIR"), false);
    share(sandbox, getenv("OMPI_MCA_orte_top_session_dir"), false);
    share(sandbox, folder, false);
    share(sandbox, getenv("NCCL_TOPO_FILE"), true);
    share(sandbox, getenv("NCCL_CONF_FILE"), true);
    sandbox->kept_fd = job_socket();

    if (is_one_of(env_get(&sandbox->env, "HOME"), "/ /nonexistent"))
        env_set(&sandbox->env, "HOME", "/home/rank");
    sandbox_add_image_volume(sandbox, env_get(&sandbox->env, "HOME"));
}
