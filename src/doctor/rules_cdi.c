/* Does each path and number in a CDI file match this machine, and can the engine read the file? */
#include "doctor/host_rules.h"
#include "engine/cdi_read.h"
#include "host/version.h"

typedef void spec_visitor(struct exam *exam, const char *path, json_object *spec,
                          const struct error *problem);

/* Variables may hold a secret, and no rule reads them. */
static void drop_variables(json_object *value)
{
    for (size_t i = 0; i < json_length(value); i++)
        drop_variables(json_object_array_get_idx(value, i));
    if (!json_object_is_type(value, json_type_object))
        return;
    json_object_object_foreach (value, key, member) {
        if (equal(key, "env"))
            json_object_object_add(value, key, json_object_new_array());
        else
            drop_variables(member);
    }
}

/* The result belongs to the exam. Null if it is not valid. */
static json_object *read_spec(struct exam *exam, const char *path, const struct buffer *text,
                              struct error *problem)
{
    json_object *spec = json_object_object_get(exam->scratch, path);

    if (!spec && (spec = cdi_parse(text, path, problem)))
        json_object_object_add(exam->scratch, path, spec);
    drop_variables(spec);

    const char *record = spec ? json_compact(spec) : "nvidia.com, not valid";
    host_record(&exam->host, path, record, strlen(record));
    return spec;
}

/* Only files about NVIDIA's devices are looked at, and go into a bundle. Returns their number. */
static size_t visit_specs(struct exam *exam, spec_visitor *visit)
{
    AUTO(strlist) paths = {};
    size_t count = 0;

    cdi_list_files(&exam->host, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        AUTO(buffer) text = {};
        json_object *spec = nullptr;
        struct error problem;

        if (!read_private(exam, path, &text))
            error_set(&problem, EACCES, "you may not read it");
        else if (strstr(text.data, "nvidia.com") || strstr(path, "nvidia"))
            spec = read_spec(exam, path, &text, &problem);
        else
            continue;
        count++;
        if (visit)
            visit(exam, path, spec, &problem);
    }
    return count;
}

static void remedy_spec(struct report *report, const char *path)
{
    remedy(report, "sudo gpubox cdi generate --output %s", quoted(report, path));
}

/* The newest version that the CDI library in a release of Podman knows. */
static const char *podmans_limit(const char *podman)
{
    return !podman                         ? nullptr
           : strverscmp(podman, "4.6") < 0 ? "0.5.0"
           : strverscmp(podman, "5.0") < 0 ? "0.6.0"
                                           : nullptr;
}

static void check_readable(struct exam *exam, const char *path, json_object *spec,
                           const struct error *problem)
{
    struct report *report = &exam->report;
    const char *version = json_get_string(spec, "cdiVersion");
    const char *podman =
        spec && version_compare(version, "0.5.0") > 0 ? package_version(exam, "podman") : nullptr;
    const char *limit = podmans_limit(podman);

    if (!(live_node(exam, path).mode & S_IROTH)) {
        found(report, SEVERITY_WARNING, "Rootless engines may not read %s", path);
        because(report, "its mode is %04o", live_node(exam, path).mode & 0777);
        remedy(report, "sudo chmod 644 %s", quoted(report, path));
    } else if (!spec || (limit && version_compare(version, limit) > 0)) {
        found(report, SEVERITY_ERROR, "%s will ignore %s, and find no GPU by name",
              spec ? "Podman" : "Engines", path);
        because(report, "%s",
                spec ? say(exam, "it is of version %s, and Podman %s reads up to %s", version,
                           podman, limit)
                     : problem->text);
        remedy_spec(report, path);
    }
}

void cdi_invalid(struct exam *exam, struct report *)
{
    visit_specs(exam, check_readable);
}

static void check_names(struct exam *exam, const char *path, json_object *spec,
                        const struct error *)
{
    json_object *devices = json_get(spec, "devices", json_type_array);
    autofree char *folder = path_parent(path);

    for (size_t i = 0; i < json_length(devices); i++) {
        const char *name = say(exam, "%s=%s", json_get_string(spec, "kind"),
                               json_get_string(json_object_array_get_idx(devices, i), "name"));
        const char *key = say(exam, "%s %s", folder, name),
                   *other = json_get_string(exam->scratch, key);

        if (other) {
            found(&exam->report, SEVERITY_ERROR, "Engines refuse %s, since two CDI files define it",
                  name);
            because(&exam->report, "they are %s and %s", other, path);
            remedy(&exam->report, "# remove the older of the two");
            return;
        }
        json_set_string(exam->scratch, key, path);
    }
}

void cdi_conflict(struct exam *exam, struct report *)
{
    visit_specs(exam, check_names);
}

static const char *stale_node(struct exam *exam, json_object *entry)
{
    const char *path =
        json_get_string(entry, json_get_string(entry, "hostPath") ? "hostPath" : "path");
    struct node node = live_node(exam, path ? path : "/");
    long long stated = json_get_int(entry, "major", 0), minor = json_get_int(entry, "minor", 0);
    long long actual = S_ISCHR(node.mode) ? (int)node.major
                       : path && strstr(path, "nvidia-uvm")
                           ? host_major_of(&exam->host, "nvidia-uvm")
                           : -1;

    if (!node.mode)
        return say(exam, "%s is gone", path);
    if (stated > 0 && actual >= 0 &&
        (stated != actual || (S_ISCHR(node.mode) && minor != node.minor)))
        return say(exam, "it gives %s as %lld:%lld, and the major number is now %lld", path, stated,
                   minor, actual);
    return nullptr;
}

static const char *stale_edit(struct exam *exam, json_object *owner)
{
    json_object *edits = json_get(owner, "containerEdits", json_type_object);

    FOR_EACH (kind, split(exam, "mounts hooks deviceNodes", " ")) {
        json_object *entries = json_get(edits, kind, json_type_array);

        for (size_t i = 0; i < json_length(entries); i++) {
            json_object *entry = json_object_array_get_idx(entries, i);
            const char *path = json_get_string(entry, *kind == 'm' ? "hostPath" : "path");
            const char *stale = *kind == 'd' ? stale_node(exam, entry) : nullptr;
            const char *version = path ? strstr(path, "libcuda.so.") : nullptr;

            if (*kind != 'd' && path && *path == '/' && !exists(exam, "%s", path))
                stale = say(exam, "%s is gone", path);
            else if (*kind == 'h' && path && !(live_node(exam, path).mode & 0111))
                stale = say(exam, "its hook, %s, is not executable", path);
            else if (version && strchr(version += strlen("libcuda.so."), '.') && exam->version &&
                     !exam->is_wsl && !equal(version, exam->version))
                stale = say(exam, "it mounts %s, and the driver is %s", path, exam->version);
            if (stale)
                return stale;
        }
    }
    return nullptr;
}

static bool has_node_of(struct exam *exam, json_object *device, const struct gpu *gpu)
{
    json_object *nodes = json_get(json_get(device, "containerEdits", json_type_object),
                                  "deviceNodes", json_type_array);

    for (size_t i = 0; i < json_length(nodes); i++)
        if (equal(json_get_string(json_object_array_get_idx(nodes, i), "path"),
                  say(exam, "/dev/nvidia%u", gpu->minor)))
            return true;
    return json_length(nodes) == 0;
}

/* GPUs can change their nodes from one boot to the next. */
static const char *stale_name(struct exam *exam, json_object *device)
{
    const char *name = json_get_string(device, "name");
    bool is_known = !after_prefix(name, "GPU-") || exam->gpus.count == 0;

    for (size_t i = 0; i < exam->gpus.count; i++) {
        const struct gpu *gpu = &exam->gpus.items[i];

        is_known |= !*gpu->uuid || equal(gpu->uuid, name);
        if ((equal(gpu->uuid, name) || equal(name, "all")) && !has_node_of(exam, device, gpu))
            return say(exam, "its device '%s' lacks /dev/nvidia%u", name, gpu->minor);
    }
    return is_known ? nullptr : say(exam, "this machine has no %s", name);
}

/* check_names() has noted which folder defines which device. */
static bool is_overridden(struct exam *exam, const char *path, json_object *spec,
                          json_object *device)
{
    FOR_EACH (folder, split(exam, after_prefix(path, "/etc/") ? "/run /var/run" : nullptr, " "))
        if (json_get_string(exam->scratch,
                            say(exam, "%s/cdi %s=%s", folder, json_get_string(spec, "kind"),
                                json_get_string(device, "name"))))
            return true;
    return false;
}

static void check_fresh(struct exam *exam, const char *path, json_object *spec,
                        const struct error *)
{
    json_object *devices = json_get(spec, "devices", json_type_array);
    const char *shared = stale_edit(exam, spec), *stale = nullptr;

    for (size_t i = 0; i < json_length(devices) && !stale; i++) {
        json_object *device = json_object_array_get_idx(devices, i);

        if (is_overridden(exam, path, spec, device))
            continue;
        stale = shared ? shared : stale_name(exam, device);
        stale = stale ? stale : stale_edit(exam, device);
    }
    if (!stale)
        return;
    found(&exam->report, SEVERITY_ERROR,
          "%s describes another driver or other devices, so containers that use it fail", path);
    because(&exam->report, "%s", stale);
    remedy_spec(&exam->report, path);
}

void cdi_stale(struct exam *exam, struct report *)
{
    visit_specs(exam, check_fresh);
}

void cdi_missing(struct exam *exam, struct report *report)
{
    if (exam->gpus.count == 0 || !program_path(exam, "podman") || visit_specs(exam, nullptr) > 0)
        return;
    found(report, SEVERITY_INFO, "Podman knows no nvidia.com/gpu devices");
    because(report, "neither /etc/cdi nor /var/run/cdi has a file for them");
    remedy_spec(report, "/etc/cdi/nvidia.json");
    remedy_by_setup(report);
}
