#include "store/place.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

/* File systems that cannot be an overlay's writable layer. */
static const struct {
    uint32_t magic;
    const char *name;
} unfit_file_systems[] = {
    {0x6969, "NFS"},           {0x0bd00bd0, "Lustre"}, {0x47504653, "GPFS"},
    {0x19830326, "BeeGFS"},    {0x00c36400, "Ceph"},   {0x5346414f, "AFS"},
    {0xff534d42, "CIFS"},      {0xfe534d42, "SMB"},    {0x01021997, "9p"},
    {0x65735546, "FUSE"},      {0x4d44, "FAT"},        {0x2011bab0, "exFAT"},
    {0x794c7630, "overlayfs"}, {0xf15f, "eCryptfs"},   {0x858458f6, "ramfs"},
};

bool store_is_unfit_type(const char *type)
{
    for (size_t i = 0; i < LENGTH(unfit_file_systems); i++)
        if (strncasecmp(type, unfit_file_systems[i].name, strlen(unfit_file_systems[i].name)) == 0)
            return true;
    return false;
}

int store_check_place(const char *path, uint64_t *room, struct error *err)
{
    autofree char *existing = xasprintf("%s%s", *path == '/' ? "/" : "./", path);
    struct statfs fs;

    while (statfs(existing, &fs) < 0) {
        char *slash = strrchr(existing, '/');
        if (errno != ENOENT || !slash)
            return fail_errno(err, "cannot reach the store %s", path);
        *slash = '\0';
    }
    for (size_t i = 0; i < LENGTH(unfit_file_systems); i++)
        if ((uint32_t)fs.f_type == unfit_file_systems[i].magic)
            return fail(
                err, ENOTSUP,
                "the store %s is on %s, which cannot hold containers; " CHOOSE_ANOTHER_STORE, path,
                unfit_file_systems[i].name);
    *room = fs.f_bavail * (uint64_t)fs.f_frsize;
    return 0;
}

char *store_usual_path()
{
    const char *data = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    const char *of_job = getenv("_CONDOR_SCRATCH_DIR");

    if (home && of_job && after_prefix(home, of_job)) /* HTCondor deletes such a HOME */
        home = nullptr;
    if (data && *data == '/')
        return xasprintf("%s/gpubox", data);
    return is_empty(home) ? nullptr : xasprintf("%s/.local/share/gpubox", home);
}

/* Anyone can take a name in /tmp first, also for a link to a directory of ours. */
static char *place_in(const char *folder, bool memory_will_do)
{
    autofree char *path =
        folder && *folder == '/' ? xasprintf("%s/gpubox-%u", folder, geteuid()) : nullptr;
    struct error ignored;
    struct statfs fs;
    struct stat st;

    if (!path || statfs(folder, &fs) < 0 || (fs.f_type == TMPFS_MAGIC && !memory_will_do) ||
        store_check_place(folder, &(uint64_t){}, &ignored) < 0)
        return nullptr;
    mkdir(path, 0700);
    return lstat(path, &st) == 0 && S_ISDIR(st.st_mode) && st.st_uid == geteuid()
               ? take_pointer(path)
               : nullptr;
}

static char *find_scratch()
{
    const char *folders[] = {getenv("_CONDOR_SCRATCH_DIR"), getenv("SLURM_TMPDIR"),
                             getenv("TMPDIR"), "/var/tmp", "/tmp"};
    char *path = nullptr;

    for (size_t i = 0; i < 2 * LENGTH(folders) && !path; i++)
        path = place_in(folders[i % LENGTH(folders)], i >= LENGTH(folders));
    return path;
}

char *store_choose_path(bool *is_scratch, struct error *err)
{
    const char *chosen = getenv("GPUBOX_STORE");
    autofree char *usual = is_empty(chosen) ? store_usual_path() : xstrdup(chosen);

    *is_scratch = is_empty(chosen) && (!usual || store_check_place(usual, &(uint64_t){}, err) < 0);
    if (!*is_scratch)
        return take_pointer(usual);

    char *scratch = find_scratch();
    if (!scratch && !usual)
        error_set(err, ENOENT, "there is no HOME to keep images in; " CHOOSE_ANOTHER_STORE);
    return scratch;
}
