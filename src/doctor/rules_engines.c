/* Do Docker, containerd, CRI-O and NVIDIA's toolkit have settings that fit this machine? */
#include <fnmatch.h>

#include "doctor/host_rules.h"
#include "engine/configure.h"
#include "engine/toolkit.h"

#define HOOK "nvidia-container-runtime-hook"
#define RUNTIME "nvidia-container-runtime"

struct docker {
    bool is_installed, is_rootless;
    struct process daemon;
    const char *path; /* of its settings */
    json_object *settings;
    struct error problem; /* with them */
};

static void docker_clear(struct docker *docker)
{
    json_object_put(docker->settings);
}

/* A runtime's arguments and options may hold a secret. */
static void keep_only_paths(json_object *runtimes)
{
    if (!runtimes)
        return;
    json_object_object_foreach (runtimes, name, runtime) {
        json_object *bare = json_object_new_object();

        json_set_string(bare, "path", json_get_string(runtime, "path"));
        json_object_object_add(runtimes, name, bare);
    }
}

/* Reads a JSON file that may hold secrets, and keeps only some of its members. */
static json_object *read_members(struct exam *exam, const char *path, const char *keys,
                                 struct error *err)
{
    AUTO(buffer) text = {};

    if (!read_private(exam, path, &text) || !text.data[strspn(text.data, " \t\r\n")])
        return nullptr;

    autojson json_object *all = json_parse(text.data, text.size, path, err);
    bool has_bom = skip_bom(text.data) != text.data;
    json_object *kept = nullptr, *member;

    if (all && (has_bom || !json_object_is_type(all, json_type_object)))
        error_set(err, EINVAL, "%s %s", path,
                  has_bom ? "starts with a byte order mark, which dockerd refuses"
                          : "is not a JSON object");
    else if (all)
        kept = json_object_new_object();
    FOR_EACH (key, split(exam, kept ? keys : nullptr, " "))
        if (json_object_object_get_ex(all, key, &member))
            json_object_object_add(kept, key, json_object_get(member));
    keep_only_paths(json_get(kept, "runtimes", json_type_object));

    const char *record = kept ? json_compact(kept) : "not valid";
    host_record(&exam->host, path, record, strlen(record));
    return kept;
}

static const char *in_home(struct exam *exam, const char *name)
{
    const char *home = live_variable(exam, "HOME");

    return say(exam, "%s/%s", home ? home : "/root", name);
}

static const char *docker_context(struct exam *exam)
{
    struct error ignored;
    autojson json_object *client =
        read_members(exam, in_home(exam, ".docker/config.json"), "currentContext", &ignored);
    const char *context = json_get_string(client, "currentContext");

    return context ? say(exam, "%s", context) : nullptr;
}

static const char *daemon_option(const struct docker *docker, const char *start)
{
    const char *word = line_with(docker->daemon.arguments, start);

    return word ? after_prefix(word, start) : nullptr;
}

static struct docker find_docker(struct exam *exam)
{
    struct docker docker = {.path = "/etc/docker/daemon.json"};

    docker.is_installed =
        find_process(exam, "dockerd", &docker.daemon) || program_path(exam, "dockerd");
    docker.is_rootless = equal(docker_context(exam), "rootless") || docker.daemon.is_rootless;
    if (daemon_option(&docker, "--config-file="))
        docker.path = daemon_option(&docker, "--config-file=");
    else if (docker.is_rootless)
        docker.path = in_home(exam, ".config/docker/daemon.json");
    docker.settings = read_members(exam, docker.path, "runtimes default-runtime exec-opts features",
                                   &docker.problem);
    return docker;
}

/* The settings of TOML files that name a program or a folder. */
#define PATH_KEYS                                                                                  \
    "*|BinaryName *|runtime_path nvidia-container-cli|path nvidia-container-cli|root "             \
    "nvidia-container-cli|ldconfig nvidia-ctk|path"

static bool is_path_key(struct exam *exam, const char *key)
{
    FOR_EACH (pattern, split(exam, PATH_KEYS, " "))
        if (fnmatch(pattern, key, 0) == 0)
            return true;
    return false;
}

/* containerd's file may hold a registry's password. */
static int read_toml(struct exam *exam, const char *path, struct toml *toml, struct error *err)
{
    AUTO(buffer) text = {};
    AUTO(buffer) kept = {};

    if (!read_private(exam, path, &text))
        return 0;

    int result = toml_parse(text.data, text.size, path, toml, err);
    buffer_printf(&kept, "%s", result < 0 ? "not valid" : "");
    for (size_t i = 0; i < toml->count && result == 0; i++) {
        const struct toml_entry *entry = &toml->entries[i];
        if (!entry->value || (!equal(path, TOOLKIT_SETTINGS) && !is_path_key(exam, entry->key) &&
                              !ends_with(entry->key, "|default_runtime_name") &&
                              !ends_with(entry->key, "|runtime_type")))
            continue;
        toml_print_key(&kept, entry->key);
        buffer_printf(&kept, " = %s\n", json_compact(entry->value));
    }
    host_record(&exam->host, path, kept.data, kept.size);
    return result;
}

static char **toml_files(struct exam *exam)
{
    struct strlist paths = {};

    strlist_split(&paths, TOOLKIT_SETTINGS " /etc/containerd/config.toml /etc/crio/crio.conf", " ");
    FOR_EACH (folder, split(exam, "/etc/containerd/conf.d /etc/crio/crio.conf.d", " "))
        FOR_EACH (name, names_in(exam, "%s", folder))
            if (ends_with(name, ".toml") || ends_with(name, ".conf"))
                strlist_adopt(&paths, path_join(folder, name));
    return pool_keep_list(&exam->report.pool, &paths);
}

static void found_invalid(struct report *report, const char *path, const char *problem)
{
    found(report, SEVERITY_ERROR, "The engine will not start with %s as it is", path);
    because(report, "%s", problem);
    remedy(report, "sudoedit %s", quoted(report, path));
}

void engine_config_invalid(struct exam *exam, struct report *report)
{
    AUTO(docker) docker = find_docker(exam);
    struct error problem;

    if (docker.problem.code)
        found_invalid(report, docker.path, docker.problem.text);
    FOR_EACH (path, toml_files(exam)) {
        AUTO(toml) toml = {};
        AUTO(toolkit) toolkit = {};

        if (read_toml(exam, path, &toml, &problem) < 0 ||
            (equal(path, TOOLKIT_SETTINGS) && toolkit_take(&toolkit, &toml, &problem) < 0))
            found_invalid(report, path, problem.text);
    }
}

static void check_path(struct exam *exam, const char *file, const char *key, const char *value)
{
    const char *path = is_empty(value) ? nullptr : program_path(exam, value += *value == '@');

    if (is_empty(value) || (path && live_node(exam, path).mode & 0111) ||
        (!path && !exists(exam, "/usr/bin")))
        return;
    found(&exam->report, SEVERITY_ERROR, "%s names %s, which is %s", file, value,
          path ? "not executable" : "not there");
    because(&exam->report, "it is the value of %s", key);
    remedy(&exam->report, "# install it, or correct the setting:");
    remedy(&exam->report, "sudoedit %s", quoted(&exam->report, file));
}

/* The runtime takes the first of its `runtimes` that is there. */
static void check_toolkit_paths(struct exam *exam, const struct toml *toml)
{
    AUTO(toolkit) toolkit = {};
    struct error ignored;
    size_t absent = 0;

    toolkit_take(&toolkit, toml, &ignored);
    while (absent < toolkit.runtimes.count && !program_path(exam, toolkit.runtimes.items[absent]))
        absent++;
    if (absent > 0 && absent == toolkit.runtimes.count && program_path(exam, "dockerd"))
        check_path(exam, TOOLKIT_SETTINGS, "runtimes", toolkit.runtimes.items[0]);
    if (toolkit.driver_root && exists(exam, "%s", toolkit.driver_root) &&
        !exists(exam, "%s/usr", toolkit.driver_root) &&
        !exists(exam, "%s/lib64", toolkit.driver_root)) {
        found(&exam->report, SEVERITY_ERROR, TOOLKIT_SETTINGS " names %s, which has no driver",
              toolkit.driver_root);
        because(&exam->report, "it is the value of root");
        remedy(&exam->report, "# start the driver's container, or remove the setting");
    }
}

void engine_path_missing(struct exam *exam, struct report *)
{
    AUTO(docker) docker = find_docker(exam);
    json_object *runtimes = json_get(docker.settings, "runtimes", json_type_object);
    struct error ignored;

    if (runtimes) {
        json_object_object_foreach (runtimes, name, runtime)
            check_path(exam, docker.path, say(exam, "runtimes.%s.path", name),
                       json_get_string(runtime, "path"));
    }
    FOR_EACH (path, toml_files(exam)) {
        AUTO(toml) toml = {};
        bool valid = read_toml(exam, path, &toml, &ignored) == 0;
        const char *root = toml_get_string(&toml, "nvidia-container-cli|root");

        for (size_t i = 0; i < toml.count && valid; i++) {
            const char *key = toml.entries[i].key;
            if (is_path_key(exam, key) && (is_empty(root) || !ends_with(key, "ldconfig")))
                check_path(exam, path, strrchr(key, '|') + 1, toml_get_string(&toml, key));
        }
        if (valid && equal(path, TOOLKIT_SETTINGS))
            check_toolkit_paths(exam, &toml);
    }
}

void desktop_or_snap(struct exam *exam, struct report *report)
{
    AUTO(docker) docker = find_docker(exam);
    const char *program =
        docker.daemon.pid ? docker.daemon.arguments[0] : program_path(exam, "docker");

    if (equal(docker_context(exam), "desktop-linux") && !exam->is_wsl) {
        found(report, SEVERITY_WARNING,
              "Docker Desktop runs containers in a virtual machine, which has no GPU");
        because(report, "currentContext is desktop-linux in ~/.docker/config.json");
        remedy(report, "docker context use default");
    } else if (program && (after_prefix(program, "/snap/") || strstr(docker.path, "/snap/"))) {
        found(report, SEVERITY_WARNING,
              "Docker's snap is confined, and may not see the driver's libraries");
        because(report, "it is %s", program);
        remedy(report, "sudo snap remove docker");
        remedy_install(exam, "docker.io");
    }
}

static void remedy_restart(struct report *report, const struct docker *docker)
{
    remedy(report, "%s restart docker",
           docker->is_rootless ? "systemctl --user" : "sudo systemctl");
    if (!docker->is_rootless && equal(docker->path, engine_settings_path("docker")))
        remedy_by_setup(report);
}

void no_toolkit(struct exam *exam, struct report *report)
{
    AUTO(docker) docker = find_docker(exam);
    const char *hook = program_path(exam, HOOK);

    if (!docker.is_installed || was_found(report, "desktop-or-snap") ||
        (hook && !is_newer_than_process(exam, &docker.daemon, hook)) ||
        (exam->card_count == 0 && exam->gpus.count == 0) ||
        (!hook && program_path(exam, "nvidia-cdi-hook")))
        return;
    found(report, SEVERITY_WARNING,
          "'docker run --gpus' fails with \"could not select device driver\"");
    because(
        report, "%s",
        hook ? say(exam, "%s is newer than dockerd, which looks for it only when it starts", hook)
             : HOOK " is not on dockerd's PATH");
    if (!hook)
        remedy(report, "sudo gpubox configure links");
    remedy_restart(report, &docker);
}

static void check_containerds_default(struct exam *exam, struct report *report)
{
    const char *chosen = nullptr, *file = nullptr;
    AUTO(strlist) defined = {};
    struct error ignored;

    FOR_EACH (path, toml_files(exam)) {
        AUTO(toml) toml = {};

        if (read_toml(exam, path, &toml, &ignored) < 0 || strlist_contains(&exam->unread, path))
            return;
        for (size_t i = 0; i < toml.count; i++) {
            const char *key = toml.entries[i].key, *name = strstr(key, "|containerd|runtimes|");

            if (name && ends_with(key, "|runtime_type"))
                strlist_add(&defined, split(exam, name, "|")[2]);
            if (ends_with(key, "|default_runtime_name") && toml_get_string(&toml, key))
                chosen = say(exam, "%s", toml_get_string(&toml, key)), file = path;
        }
    }
    if (!chosen || equal(chosen, "runc") || strlist_contains(&defined, chosen))
        return;
    found(report, SEVERITY_ERROR, "containerd's default runtime, %s, is not registered", chosen);
    because(report, "%s names it, and no file gives it a runtime_type", file);
    remedy(report, "sudo gpubox configure containerd --name %s", quoted(report, chosen));
}

void runtime_unregistered(struct exam *exam, struct report *report)
{
    AUTO(docker) docker = find_docker(exam);
    json_object *runtimes = json_get(docker.settings, "runtimes", json_type_object);
    const char *chosen = json_get_string(docker.settings, "default-runtime");
    bool is_listed = json_get(runtimes, "nvidia", json_type_object) ||
                     daemon_option(&docker, "--add-runtime=nvidia=");

    check_containerds_default(exam, report);
    if (docker.problem.code || strlist_contains(&exam->unread, docker.path) ||
        was_found(report, "desktop-or-snap"))
        return;
    if (chosen && !equal(chosen, "runc") && !strchr(chosen, '.') &&
        !json_get(runtimes, chosen, json_type_object) &&
        !daemon_option(&docker, say(exam, "--add-runtime=%s=", chosen))) {
        found(report, SEVERITY_ERROR,
              "dockerd will not start: its default runtime, %s, is not registered", chosen);
        because(report, "%s has no runtimes.%s", docker.path, chosen);
    } else if (docker.is_installed && program_path(exam, RUNTIME) &&
               !was_found(report, "no-toolkit") &&
               (!is_listed ||
                (runtimes && is_newer_than_process(exam, &docker.daemon, docker.path)))) {
        found(report, SEVERITY_WARNING,
              "'docker run --runtime=nvidia' fails with \"unknown or invalid runtime name\"");
        because(report, "%s %s", docker.path,
                is_listed ? "has changed since dockerd started" : "has no runtimes.nvidia");
    } else {
        return;
    }
    if (!is_listed)
        remedy(report, "%sgpubox configure docker --config %s", docker.is_rootless ? "" : "sudo ",
               quoted(report, docker.path));
    remedy_restart(report, &docker);
}

/* gpubox needs no such switch, and tells systemd of the devices. */
static bool has_nvidias_hook(struct exam *exam)
{
    const char *hook = program_path(exam, HOOK),
               *program = hook ? real_path(exam, "%s", hook) : nullptr;

    return !program || !ends_with(program, "/gpubox");
}

void no_cgroups(struct exam *exam, struct report *report)
{
    AUTO(docker) docker = find_docker(exam);
    AUTO(toml) toml = {};
    struct error ignored;

    if (read_toml(exam, TOOLKIT_SETTINGS, &toml, &ignored) < 0 || !exists(exam, TOOLKIT_SETTINGS) ||
        !docker.is_installed || !has_nvidias_hook(exam) ||
        json_object_get_boolean(toml_get(&toml, "nvidia-container-cli|no-cgroups",
                                         json_type_boolean)) == docker.is_rootless)
        return;
    found(report, SEVERITY_WARNING, "%s",
          docker.is_rootless ? "Rootless Docker's GPU containers fail in bpf_prog_query"
                             : "Docker's GPU containers fail with \"NVML: Unknown Error\"");
    because(report, "no-cgroups is %s in " TOOLKIT_SETTINGS,
            docker.is_rootless ? "not true" : "true");
    remedy(report, "sudo nvidia-ctk config --in-place --set nvidia-container-cli.no-cgroups=%s",
           docker.is_rootless ? "true" : "false");
}

void daemon_reload(struct exam *exam, struct report *report)
{
    AUTO(docker) docker = find_docker(exam);
    const char *options = json_compact(json_get(docker.settings, "exec-opts", json_type_array));
    bool by_systemd = strstr(options, "=systemd") ||
                      daemon_option(&docker, "--exec-opt=native.cgroupdriver=systemd") ||
                      (!strstr(options, "=cgroupfs") && exists(exam, "/run/systemd/system"));

    if (!docker.is_installed || !by_systemd || exam->gpus.count == 0 || !program_path(exam, HOOK) ||
        exists(exam, "/dev/char/195:255") || !has_nvidias_hook(exam))
        return;
    found(report, SEVERITY_WARNING,
          "'systemctl daemon-reload' can take the GPU from Docker's running containers");
    because(report,
            "systemd manages their cgroups, and /dev/char has no links to the driver's nodes");
    remedy(report, "sudo gpubox configure dev-char --create-all");
    remedy(report, "# have that run at each boot, and pass the nodes with --device or CDI as well");
    remedy_by_setup(report);
}

void selinux_devices(struct exam *exam, struct report *report)
{
    if (number_in(exam, "/sys/fs/selinux/enforce") != 1 ||
        number_in(exam, "/sys/fs/selinux/booleans/container_use_devices") != 0)
        return;
    found(report, SEVERITY_WARNING,
          "SELinux keeps Podman's and Docker's containers from the GPU's nodes");
    because(report, "it is enforcing, and the boolean container_use_devices is off");
    remedy(report, "sudo setsebool -P container_use_devices 1");
    remedy_by_setup(report);
}
