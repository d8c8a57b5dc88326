#include "setup/engines.h"

#include <ctype.h>

#include "engine/configure.h"
#include "engine/nvidia_names.h"
#include "engine/settings_file.h"
#include "setup/units.h"

#define LINKS "/usr/local/bin"

/* Each running container has one of these beside it. */
static bool runs_containers(struct exam *exam)
{
    FOR_EACH (pid, names_in(exam, "/proc"))
        if (isdigit((unsigned char)*pid) &&
            is_one_of(text_of(exam, "/proc/%s/comm", pid), "containerd-shim conmon conmonrs"))
            return true;
    return false;
}

static int guard_idle(struct plan *plan, const struct step *, struct error *err)
{
    return runs_containers(&plan->exam)
               ? fail(err, EBUSY, "containers are running; stop them, or give --restart-engines")
               : 0;
}

int guard_engine_packages(struct plan *plan, const struct step *step, struct error *err)
{
    char **added = split(&plan->exam, joined(&plan->exam, &plan->journal.added), " ");

    return line_with(added, "docker") || line_with(added, "moby") ? guard_idle(plan, step, err) : 0;
}

static bool find_daemon(struct exam *exam, const char *engine, struct process *daemon)
{
    return find_process(exam, equal(engine, "docker") ? "dockerd" : engine, daemon) &&
           !daemon->is_rootless;
}

void plan_restart(struct plan *plan, const char *engine, bool regardless)
{
    struct process daemon;

    if (!engine_settings_path(engine) || !find_daemon(&plan->exam, engine, &daemon))
        return;
    if (!systemd_runs(plan) || (!regardless && runs_containers(&plan->exam))) {
        plan_note(plan,
                  "%s reads its settings only when it starts. Restart it when its containers "
                  "may stop%s.",
                  engine, systemd_runs(plan) ? ", or give --restart-engines" : "");
        return;
    }
    plan_about(plan, engine, "Restart %s, which reads its settings only when it starts", engine);

    struct step *step = plan_command(plan, "systemctl try-restart %s", engine);
    step->guard = regardless ? nullptr : guard_idle;
    step->may_fail = plan->is_undo;
}

static bool names_runtime(struct plan *plan, const char *path, bool is_toml)
{
    const char *text = plan_read(plan, path);
    AUTO(settings_file) file = {path, is_toml};
    struct error ignored; /* configure_engine() reports it */

    if (!text || settings_parse(&file, text, strlen(text), &ignored) < 0)
        return !text;
    for (size_t i = 0; i < file.toml.count; i++)
        if (strstr(file.toml.entries[i].key, "|runtimes|nvidia"))
            return true;
    return settings_get(&file, "runtimes|nvidia");
}

/* Any runtime of that name will do: it may be NVIDIA's. */
static bool has_runtime(struct plan *plan, const char *engine)
{
    const char *folder = equal(engine, "crio") ? "/etc/crio/crio.conf.d" : "/etc/containerd/conf.d";
    bool is_toml = !equal(engine, "docker");

    FOR_EACH (name, names_in(&plan->exam, "%s", folder))
        if (is_toml && (ends_with(name, ".toml") || ends_with(name, ".conf")) &&
            names_runtime(plan, say(&plan->exam, "%s/%s", folder, name), true))
            return true;
    return names_runtime(plan, engine_settings_path(engine), is_toml);
}

static void plan_runtime(struct plan *plan, const char *engine)
{
    struct exam *exam = &plan->exam;
    const char *path = engine_settings_path(engine);
    autofree char *located = host_locate(&exam->host, path);
    struct error err;
    autofree char *program = runtime_program(&err);
    struct configuration wanted = {engine, located ? located : "", "nvidia", program,
                                   .dry_run = true};
    AUTO(buffer) text = {};

    if (!program || configure_engine(&wanted, &text, &err) < 0) {
        plan_note(plan, "%s is left as it is: %s.", engine, err.text);
        return;
    }
    program_for_root(plan);
    plan_edit(plan, path, text.data);
}

/* dockerd looks for the hook by NVIDIA's name. NVIDIA's own programs are never hidden. */
static void plan_links(struct plan *plan)
{
    struct exam *exam = &plan->exam;
    struct nvidia_names wanted = {plan->sysroot ? plan->sysroot : "", LINKS, .dry_run = true};
    AUTO(strlist) paths = {};
    struct error err;

    if (nvidia_names_install(&wanted, &paths, &err) < 0)
        return;
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = say(exam, LINKS "/%s", path_name(paths.items[i]));
        if (!link_text(exam, "%s", path))
            plan_link(plan, path, program_for_root(plan));
    }
}

static bool is_outdated(struct plan *plan, const char *engine)
{
    struct exam *exam = &plan->exam;
    const char *path = engine_settings_path(engine);
    struct process daemon;

    return plan_has_topic(plan, engine) || plan_resumes(plan, engine) ||
           (equal(engine, "docker") && (was_found(&exam->report, "no-toolkit") ||
                                        was_found(&exam->report, "runtime-unregistered"))) ||
           (journal_change_to(&plan->journal, path) && find_daemon(exam, engine, &daemon) &&
            is_newer_than_process(exam, &daemon, path));
}

/* An engine whose settings do not parse would not come back from a restart. */
static void plan_engine(struct setup *setup, const char *engine)
{
    struct plan *plan = setup->plan;

    plan_about(plan, engine, "Let %s use the GPUs, through gpubox", engine);
    if (was_found(&setup->exam->report, "engine-config-invalid"))
        return;
    if (equal(engine, "docker"))
        plan_links(plan);
    if (strlist_contains(&setup->exam->unread, engine_settings_path(engine)))
        plan_note(plan, "Only root can read %s, so root's plan may change that too.",
                  engine_settings_path(engine));
    else if (!has_runtime(plan, engine))
        plan_runtime(plan, engine);
    if (!plan->needs_reboot && is_outdated(plan, engine))
        plan_restart(plan, engine, setup->wish.restarts_engines);
}

static void plan_cdi(struct setup *setup)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;

    if (!would_find(exam, "cdi-missing") && !plan_resumes(plan, "podman") &&
        (exam->is_loaded || !program_path(exam, "podman") ||
         program_path(exam, "nvidia-cdi-hook") || line_with(names_in(exam, "/etc/cdi"), "nvidia")))
        return;
    if (!has_systemd(plan)) {
        plan_note(plan,
                  "For Podman, run 'sudo gpubox cdi generate --output /etc/cdi/nvidia.yaml'.");
        return;
    }
    plan_about(plan, "podman",
               "Describe the GPUs for Podman, at each boot and whenever the driver changes");
    plan_unit(plan, "gpubox-cdi.service");
    plan_unit(plan, "gpubox-cdi.path");
    plan_rules(plan, "71-gpubox-cdi.rules", "71-gpubox-cdi.rules");
    if (systemd_runs(plan) && !setup->is_held_back)
        plan_command(plan, "systemctl start gpubox-cdi.service gpubox-cdi.path")->undo =
            "systemctl stop gpubox-cdi.path";
}

/* A containerd that came with Docker serves only Docker, unless Kubernetes is there too. */
void plan_engines(struct setup *setup)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;
    struct process daemon;
    bool has_docker = find_process(exam, "dockerd", &daemon) || program_path(exam, "dockerd") ||
                      wants_extra(setup, "docker");
    bool is_usual = !daemon.is_rootless && !line_with(daemon.arguments, "--config-file=") &&
                    !line_with(daemon.arguments, "--add-runtime=nvidia") &&
                    !was_found(&exam->report, "desktop-or-snap");

    if (has_docker && is_usual)
        plan_engine(setup, "docker");
    else if (was_found(&exam->report, "no-toolkit") ||
             was_found(&exam->report, "runtime-unregistered"))
        plan_note(plan,
                  "This Docker does not read /etc/docker/daemon.json; 'gpubox doctor' says how "
                  "to give it the GPUs.");
    if (program_path(exam, "containerd") && (!has_docker || program_path(exam, "kubelet")))
        plan_engine(setup, "containerd");
    if (program_path(exam, "crio"))
        plan_engine(setup, "crio");
    plan_cdi(setup);
    plan_about(plan, "selinux", "Have SELinux let containers use the devices that they are given");
    if (was_found(&exam->report, "selinux-devices"))
        plan_command(plan, "setsebool -P container_use_devices 1")->undo =
            "setsebool -P container_use_devices 0";
}
