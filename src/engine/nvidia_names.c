#include "engine/nvidia_names.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static const char *const names[] = {"nvidia-container-runtime", "nvidia-container-runtime-hook",
                                    "nvidia-ctk"};

static bool is_ours(const char *path)
{
    autofree char *target = link_read(AT_FDCWD, path);

    return target && equal(path_name(target), "gpubox");
}

/* A link in /usr/local/bin would hide a program in /usr/bin just as well as one over it. */
static int check_free(const struct nvidia_names *wanted, struct error *err)
{
    const char *folders[] = {wanted->folder, "/usr/local/sbin", "/usr/local/bin",
                             "/usr/sbin",    "/usr/bin",        "/bin"};
    struct stat st;

    for (size_t i = 0; i < LENGTH(folders) * LENGTH(names); i++) {
        autofree char *path = xasprintf("%s%s/%s", wanted->sysroot, folders[i / LENGTH(names)],
                                        names[i % LENGTH(names)]);
        if (lstat(path, &st) == 0 && !is_ours(path))
            return fail(err, EEXIST,
                        "%s is not gpubox's; remove the NVIDIA Container Toolkit first", path);
    }
    return 0;
}

int nvidia_names_install(const struct nvidia_names *wanted, struct strlist *changed,
                         struct error *err)
{
    autofree char *program = link_read(AT_FDCWD, "/proc/self/exe");
    autofree char *folder = xasprintf("%s%s", wanted->sysroot, wanted->folder);

    if (!wanted->undo && (check_free(wanted, err) < 0 ||
                          (!wanted->dry_run && make_directories(AT_FDCWD, folder, 0755, err) < 0)))
        return -1;
    for (size_t i = 0; i < LENGTH(names); i++) {
        autofree char *path = path_join(folder, names[i]), *target = link_read(AT_FDCWD, path);

        if (wanted->undo ? !is_ours(path) : equal(target, program))
            continue;
        if (!wanted->dry_run &&
            ((target && unlink(path) < 0) || (!wanted->undo && symlink(program, path) < 0)))
            return fail_errno(err, "cannot %s %s", wanted->undo ? "remove" : "make", path);
        strlist_add(changed, path);
    }
    return 0;
}
