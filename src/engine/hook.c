#include "engine/hook.h"

#include <fcntl.h>
#include <sched.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "engine/device_cgroup.h"
#include "engine/oci.h"
#include "gpu/compat.h"
#include "gpu/devices.h"
#include "gpu/libraries.h"
#include "sandbox/generated.h"
#include "sandbox/mounter.h"

constexpr int MAX_STATE = 64 << 20;

static int begin(struct oci_bundle *bundle, pid_t *pid, struct error *err)
{
    AUTO(buffer) text = {};

    if (clearenv() != 0 || chdir("/") < 0)
        return fail_errno(err, "cannot leave the caller's directory");
    if (fd_read_all(STDIN_FILENO, "the container's state", MAX_STATE, &text, err) < 0)
        return -1;

    autojson json_object *state = json_parse(text.data, text.size, "the container's state", err);
    if (!state)
        return -1;
    if (!json_get_string(state, "bundle"))
        return fail(err, EINVAL, "the container's state names no bundle");
    *pid = (pid_t)json_get_int(state, "pid", 0);
    return oci_bundle_read(bundle, json_get_string(state, "bundle"), err);
}

static int open_namespace(pid_t pid, const char *kind)
{
    autofree char *path = xasprintf("/proc/%d/ns/%s", pid, kind);

    return open(path, O_RDONLY | O_CLOEXEC);
}

/* An ordinary user has rights there only inside the container's user namespace. */
static int enter_mounts(pid_t pid, struct error *err)
{
    autoclose int mounts = open_namespace(pid, "mnt");
    autoclose int user = open_namespace(pid, "user");

    if (mounts < 0 || (setns(mounts, CLONE_NEWNS) < 0 &&
                       (setns(user, CLONE_NEWUSER) < 0 || setns(mounts, CLONE_NEWNS) < 0)))
        return fail_errno(err, "cannot enter the mount namespace of process %d", pid);
    return 0;
}

/* The runtime has not pivoted yet, so the host's files are still in view. */
static int mount_edits(const char *root_path, const struct edit_list *edits, struct error *err)
{
    autoclose int root = open(root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    umask(0);
    if (root < 0 || chdir("/proc/self/fd") < 0)
        return fail_errno(err, "cannot open the container's root %s", root_path);
    for (size_t i = 0; i < edits->count; i++) {
        const struct edit *edit = &edits->items[i];

        if (edit->kind == EDIT_LINK || edit->kind == EDIT_FILE)
            continue;
        if (make_place(root, edit->path, edit) < 0 || mount_edit(root, edit) < 0 ||
            (edit->kind != EDIT_BIND_SHARED &&
             restrict_in(root, edit->path, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID) < 0))
            return fail_errno(err, "cannot put %s into the container", edit->path);
    }
    return 0;
}

int hook_prestart(struct error *err)
{
    AUTO(toolkit) toolkit = {};
    AUTO(oci_bundle) bundle = {};
    AUTO(gpu_plan) plan = {};
    pid_t pid;

    /* A prestart hook's environment is the engine's, and may say where the settings are. */
    if (toolkit_read(&toolkit, err) < 0 || begin(&bundle, &pid, err) < 0)
        return -1;
    forget_optional_nodes(&bundle.env); /* as NVIDIA's hook: only its runtime grants them */

    int wanted = oci_plan(&bundle, &toolkit, &plan, err);
    if (wanted <= 0)
        return wanted;
    if (oci_prepare_root(&bundle, &plan.edits, err) < 0 ||
        (has_root_over_host() && device_cgroup_allow(pid, &plan.edits, err) < 0) ||
        enter_mounts(pid, err) < 0)
        return -1;
    return mount_edits(bundle.root_path, &plan.edits, err);
}

/* The file does not say which GPUs the container has, so all must allow it. */
static void add_compat(const struct tree *root, struct strlist *libraries)
{
    AUTO(toolkit) toolkit = {};
    AUTO(machine) machine = {};
    AUTO(choice) choice = {};
    struct error ignored;

    if (toolkit_read(&toolkit, &ignored) == 0 && !toolkit.skips_compat &&
        machine_open(&machine, nullptr, toolkit.driver_root, &ignored) == 0 &&
        machine_read(&machine, &ignored) == 0 && !machine.is_wsl) {
        choose_all(&machine, &choice);
        add_compat_libraries(&machine, &choice, root, libraries);
    }
}

int hook_cdi(char **words, struct error *err)
{
    AUTO(oci_bundle) bundle = {};
    AUTO(edit_list) edits = {};
    AUTO(strlist) libraries = {};
    pid_t pid;

    for (; *words; words++) {
        autofree char *copy = xstrdup(*words);
        char *text = copy, *kind = strsep(&text, "="), *path = strsep(&text, "=");

        if (!path || *path != '/' || !is_one_of(kind, text ? "link file" : "library"))
            return fail(err, EINVAL,
                        "the CDI file is not of this gpubox; run 'gpubox cdi generate' again");
        if (!text)
            strlist_add(&libraries, path);
        else if (equal(kind, "link"))
            edit_add(&edits, EDIT_LINK, path, text);
        else
            edit_add_file(&edits, path, text, strlen(text));
    }
    if (begin(&bundle, &pid, err) < 0 || oci_bundle_open_root(&bundle, err) < 0)
        return -1;
    add_compat(&bundle.root, &libraries);
    register_libraries(&bundle.root, &libraries, &edits);
    return oci_prepare_root(&bundle, &edits, err);
}
