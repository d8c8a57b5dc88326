#include "launcher/mpi.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "host/loader_cache.h"

constexpr int MAX_CACHE = 16 << 20;

/* Where the image's programs find libraries: conda's and others' look beside their own folder. */
struct search {
    const struct tree *image;
    struct buffer file;
    struct loader_cache cache;
    struct strlist folders;
};

static void search_clear(struct search *search)
{
    loader_cache_clear(&search->cache);
    buffer_clear(&search->file);
    strlist_clear(&search->folders);
}

static void search_begin(struct search *search, const struct strlist *env)
{
    const char *programs = env_get(env, "PATH"), *libraries = env_get(env, "LD_LIBRARY_PATH");
    struct error ignored;

    if (tree_read(search->image, LOADER_CACHE, MAX_CACHE, &search->file, &ignored) == 0)
        loader_cache_parse(&search->file, &search->cache);
    strlist_split(&search->folders, programs ? programs : "", ":");
    for (char **folder = search->folders.items; folder && *folder; folder++) {
        autofree char *bin = *folder;
        *folder = path_join(bin, "../lib");
    }
    strlist_split(&search->folders, libraries ? libraries : "", ":");
    strlist_split(&search->folders, "/usr/lib/" TRIPLET ":/usr/lib64", ":");
}

static bool has(const struct search *search, const char *library)
{
    struct stat st;

    for (size_t i = 0; i < search->folders.count; i++) {
        autofree char *path = path_join(search->folders.items[i], library);
        if (tree_stat(search->image, path, 0, &st) == 0)
            return true;
    }
    return loader_cache_find(&search->cache, library);
}

static int refuse(const char *launcher, const char *library, struct error *err)
{
    return fail(
        err, EPROTO,
        "%s would start the image's %s as separate jobs, each rank 0 of 1; launch with that "
        "MPI or with srun, or add --as-rank if the program does not use it",
        launcher, library);
}

int check_mpi(const struct job *job, const struct tree *image, const struct strlist *env,
              struct error *err)
{
    AUTO(search) search = {image};

    if (job->launcher != LAUNCHER_OPEN_MPI && job->launcher != LAUNCHER_PMI)
        return 0;
    search_begin(&search, env);

    bool has_four = has(&search, "libopen-pal.so.40"), has_five = has(&search, "libopen-pal.so.80");
    bool has_mpich = has(&search, "libmpi.so.12") || has(&search, "libmpich.so.12");
    if (job->launcher == LAUNCHER_PMI) /* Open MPI 4 can be built for Slurm's PMI */
        return !has_mpich && (has_five || (has_four && getenv("MPI_LOCALNRANKS")))
                   ? refuse("a PMI launcher, such as MPICH's,", "Open MPI", err)
                   : 0;
    if (has_four && !has_five && getenv("PRTE_LAUNCHED"))
        return refuse("Open MPI 5's mpirun", "Open MPI 4", err);
    if (has_mpich && !has_four && !has_five && !has(&search, "libpmix.so.2"))
        return refuse("Open MPI's mpirun", "MPICH", err);
    return 0;
}
