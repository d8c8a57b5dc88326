/* Does each path and number in a CDI file match this machine, and can the engine read the file? */
#include "doctor/host_rules.h"
#include "engine/cdi_read.h"
#include "host/version.h"

typedef void spec_visitor(struct exam *exam, const char *path, json_object *spec,
                          const struct error *problem);

/* Only files about NVIDIA's devices are looked at, and go into a bundle. Returns their number. */
static size_t visit_specs(struct exam *exam, spec_visitor *visit)
{
    AUTO(strlist) paths = {0};
    size_t count = 0;

    cdi_list_files(&exam->host, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        AUTO(buffer) text = {0};
        struct error problem;

        if (!read_private(exam, path, &text)) {
            error_set(&problem, EACCES, "you may not read it");
        } else if (strstr(text.data, "nvidia.com") || strstr(path, "nvidia")) {
            host_record(&exam->host, path, text.data, text.size);
        } else {
            continue;
        }

        autojson json_object *spec = text.data && !strlist_contains(&exam->unread, path)
                                         ? cdi_parse(&text, path, &problem)
                                         : NULL;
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
    return !podman                         ? NULL
           : strverscmp(podman, "4.6") < 0 ? "0.5.0"
           : strverscmp(podman, "5.0") < 0 ? "0.6.0"
                                           : NULL;
}

static void check_readable(struct exam *exam, const char *path, json_object *spec,
                           const struct error *problem)
{
    struct report *report = &exam->report;
    const char *version = json_get_string(spec, "cdiVersion");
    const char *podman =
        spec && version_compare(version, "0.5.0") > 0 ? package_version(exam, "podman") : NULL;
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

void cdi_invalid(struct exam *exam, struct report *report)
{
    (void)report;
    visit_specs(exam, check_readable);
}

static void check_names(struct exam *exam, const char *path, json_object *spec,
                        const struct error *problem)
{
    json_object *devices = json_get(spec, "devices", json_type_array);
    autofree char *folder = path_parent(path);

    (void)problem;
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

void cdi_conflict(struct exam *exam, struct report *report)
{
    (void)report;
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
    return NULL;
}

static const char *stale_edit(struct exam *exam, json_object *owner)
{
    json_object *edits = json_get(owner, "containerEdits", json_type_object);

    FOR_EACH (kind, split(exam, "mounts hooks deviceNodes", " ")) {
        json_object *entries = json_get(edits, kind, json_type_array);

        for (size_t i = 0; i < json_length(entries); i++) {
            json_object *entry = json_object_array_get_idx(entries, i);
            const char *path = json_get_string(entry, *kind == 'm' ? "hostPath" : "path");
            const char *stale = *kind == 'd' ? stale_node(exam, entry) : NULL;
            const char *version = path ? strstr(path, "libcuda.so.") : NULL;

            if (*kind != 'd' && path && *path == '/' && !exists(exam, "%s", path))
                stale = say(exam, "%s is gone", path);
            else if (version && strchr(version += strlen("libcuda.so."), '.') && exam->version &&
                     !exam->is_wsl && !equal(version, exam->version))
                stale = say(exam, "it mounts %s, and the driver is %s", path, exam->version);
            if (stale)
                return stale;
        }
    }
    return NULL;
}

static bool has_uuid(const struct exam *exam, const char *uuid)
{
    for (size_t i = 0; i < exam->gpus.count; i++)
        if (!*exam->gpus.items[i].uuid || equal(exam->gpus.items[i].uuid, uuid))
            return true;
    return exam->gpus.count == 0;
}

static void check_fresh(struct exam *exam, const char *path, json_object *spec,
                        const struct error *problem)
{
    json_object *devices = json_get(spec, "devices", json_type_array);
    const char *stale = stale_edit(exam, spec);

    (void)problem;
    for (size_t i = 0; i < json_length(devices) && !stale; i++) {
        json_object *device = json_object_array_get_idx(devices, i);
        const char *name = json_get_string(device, "name");
        stale = after_prefix(name, "GPU-") && !has_uuid(exam, name)
                    ? say(exam, "this machine has no %s", name)
                    : stale_edit(exam, device);
    }
    if (!stale)
        return;
    found(&exam->report, SEVERITY_ERROR,
          "%s describes another driver or other devices, so containers that use it fail", path);
    because(&exam->report, "%s", stale);
    remedy_spec(&exam->report, path);
}

void cdi_stale(struct exam *exam, struct report *report)
{
    (void)report;
    visit_specs(exam, check_fresh);
}

void cdi_missing(struct exam *exam, struct report *report)
{
    if (exam->gpus.count == 0 || !program_path(exam, "podman") || visit_specs(exam, NULL) > 0)
        return;
    found(report, SEVERITY_INFO, "Podman knows no nvidia.com/gpu devices");
    because(report, "neither /etc/cdi nor /var/run/cdi has a file for them");
    remedy_spec(report, "/etc/cdi/nvidia.json");
}
