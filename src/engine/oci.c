#include "engine/oci.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "gpu/devices.h"
#include "gpu/require.h"
#include "sandbox/generated.h"
#include "sandbox/mounter.h"

#define REQUEST_FOLDER "var/run/nvidia-container-devices/"
#define FIRST_USER_NAMESPACE 0xeffffffdu /* its inode number, which is fixed */

constexpr int MAX_SPEC = 64 << 20;

int oci_bundle_read(struct oci_bundle *bundle, const char *folder, struct error *err)
{
    autofree char *real = realpath(folder, nullptr);

    if (!real)
        return fail_errno(err, "cannot open the bundle %s", folder);
    bundle->path = path_join(real, "config.json");
    if (!(bundle->spec = json_read_file(AT_FDCWD, bundle->path, MAX_SPEC, err)))
        return -1;

    const char *root = json_get_string(json_get(bundle->spec, "root", json_type_object), "path");
    if (root)
        bundle->root_path = *root == '/' ? xstrdup(root) : path_join(real, root);
    json_get_strings(json_get(bundle->spec, "process", json_type_object), "env", &bundle->env);
    return 0;
}

/* In a hook, /proc and the volumes may be mounted already, and not yet masked. A link in the image
 * must lead to none of them, so we work on a copy of the one mount, where we may make one. */
int oci_bundle_open_root(struct oci_bundle *bundle, struct error *err)
{
    if (!bundle->root_path)
        return fail(err, EINVAL, "%s names no root", bundle->path);

    int root = (int)syscall(SYS_open_tree, AT_FDCWD, bundle->root_path,
                            OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (root < 0 && errno == EPERM)
        root = open(bundle->root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return fail_errno(err, "cannot open the container's root %s", bundle->root_path);
    tree_add_lower(&bundle->root, root);
    return 0;
}

void oci_bundle_clear(struct oci_bundle *bundle)
{
    free(bundle->path);
    free(bundle->root_path);
    json_object_put(bundle->spec);
    strlist_clear(&bundle->env);
    tree_clear(&bundle->root);
}

static bool is_privileged(const struct oci_bundle *bundle)
{
    json_object *process = json_get(bundle->spec, "process", json_type_object);
    AUTO(strlist) capabilities = {};

    json_get_strings(json_get(process, "capabilities", json_type_object), "bounding",
                     &capabilities);
    return strlist_contains(&capabilities, "CAP_SYS_ADMIN");
}

/* Only whoever makes the container can mount the host's /dev/null; an image can set a variable. */
static void names_from_mounts(const struct oci_bundle *bundle, struct strlist *names,
                              struct strlist *channels)
{
    json_object *mounts = json_get(bundle->spec, "mounts", json_type_array);

    for (size_t i = 0; i < json_length(mounts); i++) {
        json_object *mount = json_object_array_get_idx(mounts, i);
        const char *destination = json_get_string(mount, "destination");
        autofree char *path = path_clean(destination ? destination : "");
        const char *name = equal(json_get_string(mount, "source"), "/dev/null")
                               ? after_prefix(path, REQUEST_FOLDER)
                               : nullptr;

        if (name && after_prefix(name, "imex/"))
            strlist_add(channels, path_name(name));
        else if (name)
            strlist_add(names, after_prefix(name, "cdi/nvidia.com/gpu/") ? path_name(name) : name);
    }
}

static void names_from_variables(const struct strlist *env, const struct toolkit *toolkit,
                                 struct strlist *names)
{
    const char *value = env_get(env, "NVIDIA_VISIBLE_DEVICES");
    bool by_swarm = false;

    for (size_t i = 0; i < toolkit->swarm_variables.count; i++) {
        const char *assigned = env_get(env, toolkit->swarm_variables.items[i]);
        by_swarm |= assigned != nullptr;
        strlist_split(names, assigned ? assigned : "", ",");
    }
    if (!by_swarm)
        strlist_split(names, value ? value : is_legacy_image(env) ? "all" : "", ",");
    if (strlist_contains(names, "void"))
        strlist_clear(names);
}

/* The channels end up in the environment that the plan is made from, not in the container's. */
static void find_request(struct oci_bundle *bundle, const struct toolkit *toolkit,
                         struct strlist *names)
{
    bool takes_variable = toolkit->takes_variable || is_privileged(bundle);
    AUTO(strlist) channels = {};

    if (toolkit->takes_mounts)
        names_from_mounts(bundle, names, &channels);
    if (names->count == 0 && takes_variable)
        names_from_variables(&bundle->env, toolkit, names);

    autofree char *list = strlist_join(&channels, ",");
    if (channels.count > 0 || !takes_variable || toolkit->skips_imex)
        env_set(&bundle->env, "NVIDIA_IMEX_CHANNELS", toolkit->skips_imex ? "" : list);
}

static int add_mig_nodes(const struct oci_bundle *bundle, const struct machine *machine,
                         struct edit_list *edits, struct error *err)
{
    static const char *const kinds[][2] = {{"NVIDIA_MIG_CONFIG_DEVICES", "config"},
                                           {"NVIDIA_MIG_MONITOR_DEVICES", "monitor"}};

    for (size_t i = 0; i < LENGTH(kinds); i++) {
        const char *value = env_get(&bundle->env, kinds[i][0]);
        if (is_empty(value))
            continue;
        if (!is_privileged(bundle) || !equal(value, "all"))
            return fail(err, EPERM,
                        "%s takes only 'all', and only in a container with CAP_SYS_ADMIN",
                        kinds[i][0]);
        if (add_mig_control(machine, kinds[i][1], edits, err) < 0)
            return fail_within(err, "%s", kinds[i][0]);
    }
    return 0;
}

int oci_plan(struct oci_bundle *bundle, const struct toolkit *toolkit, struct gpu_plan *plan,
             struct error *err)
{
    struct gpu_request request = {
        .env = &bundle->env, .image = &bundle->root, .skips_compat = toolkit->skips_compat};
    AUTO(strlist) names = {};
    AUTO(machine) machine = {};
    AUTO(choice) choice = {};
    unsigned capabilities;

    find_request(bundle, toolkit, &names);
    if (names.count == 0)
        return 0;
    if (toolkit->only_by_cdi)
        return fail(err, EPERM,
                    "mode = \"cdi\" in NVIDIA's config.toml allows only what the CDI files list; "
                    "ask the engine for --device nvidia.com/gpu=NAME, or remove that setting");
    if (capabilities_of_image(&bundle->env, toolkit->supported, &capabilities, err) < 0 ||
        machine_open(&machine, nullptr, toolkit->driver_root, err) < 0 ||
        machine_read(&machine, err) < 0)
        return -1;
    if (choose_listed(&machine, &names, &choice, err) < 0)
        return fail_within(err, "NVIDIA_VISIBLE_DEVICES");
    if ((!toolkit->skips_requirements &&
         check_requirements(&machine, &choice, &bundle->env, err) < 0) ||
        oci_bundle_open_root(bundle, err) < 0 ||
        gpu_plan_fill(&machine, &choice, capabilities, &request, plan, err) < 0)
        return -1;
    return add_mig_nodes(bundle, &machine, &plan->edits, err) < 0 ? -1 : 1;
}

int oci_prepare_root(const struct oci_bundle *bundle, const struct edit_list *edits,
                     struct error *err)
{
    mode_t mask = umask(0);
    int result = generate_edits(&bundle->root, bundle->root.layers[0], edits, err);

    umask(mask);
    return result;
}

void oci_mount_options(const struct edit *edit, struct strlist *options)
{
    strlist_split(options, edit->kind == EDIT_BIND ? "ro" : "noexec", " ");
    strlist_split(options, edit->kind == EDIT_DEVICE ? "nosuid" : "nosuid nodev", " ");
    strlist_split(options, "rbind rprivate", " ");
}

bool has_root_over_host()
{
    struct stat st;

    return geteuid() == 0 && stat("/proc/self/ns/user", &st) == 0 &&
           st.st_ino == FIRST_USER_NAMESPACE;
}
