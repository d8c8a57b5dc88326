#include "setup/packages.h"

#include "setup/command.h"
#include "setup/transaction.h"

bool uses_apt(const struct plan *plan)
{
    return plan->exam.distribution->family == DEBIAN || plan->exam.distribution->family == UBUNTU;
}

static const char *field(struct plan *plan, const char *entry, const char *key)
{
    return pool_keep(&plan->exam.report.pool, field_of(entry, key));
}

/* A status is three words, such as "hold ok installed" or "install reinstreq half-installed". */
json_object *dpkg_packages(struct plan *plan)
{
    json_object *all = plan_keep(plan, json_object_new_object());

    for (char *entry = text_of(&plan->exam, "/var/lib/dpkg/status"), *end; entry; entry = end) {
        if ((end = strstr(entry, "\n\n")))
            *end++ = '\0';

        const char *name = field(plan, entry, "Package"), *status = field(plan, entry, "Status");
        if (!name || !status || ends_with(status, "not-installed") ||
            ends_with(status, "config-files"))
            continue;

        json_object *package = json_object_new_object();
        const char *source = *split(&plan->exam, field(plan, entry, "Source"), " ");
        json_set_string(package, "source", source ? source : name);
        json_set_string(package, "maintainer", field(plan, entry, "Maintainer"));
        json_set_flag(package, "is_whole", ends_with(status, " installed"));
        if (equal(field(plan, entry, "Architecture"), "i386"))
            name = say(&plan->exam, "%s:i386", name);
        json_object_object_add(all, name, package);
    }
    return all;
}

const char *dpkg_name_after(struct plan *plan, const char *start)
{
    json_object_object_foreach (dpkg_packages(plan), name, package)
        if (package && after_prefix(name, start) && !strchr(name, ':'))
            return name + strlen(start);
    return nullptr;
}

/* dpkg leaves its updates there when it is stopped, and apt then refuses to start. */
static void prepare_apt(struct plan *plan, bool needs_lists)
{
    bool is_first = true;

    for (size_t i = 0; i < plan->count; i++)
        is_first &= !plan->steps[i].packages;
    if (uses_apt(plan) && is_first && *names_in(&plan->exam, "/var/lib/dpkg/updates"))
        plan_command(plan, "dpkg --configure -a")->may_fail = true;
    if (!uses_apt(plan) || !needs_lists || plan->has_package_lists)
        return;

    /* Any one of the user's repositories can fail it. */
    struct step *update = plan_command(plan, "apt-get update");
    update->may_fail = plan->has_package_lists = true;
}

/* Without the version of "NAME=1.2-*", or the pattern of "NAME-2.*-1", which rpm does not know. */
static char *name_of(struct plan *plan, const char *word)
{
    char *name = say(&plan->exam, "%.*s", (int)strcspn(word, "=*"), word);

    if (word[strlen(name)] == '*' && strchr(name, '-'))
        *strrchr(name, '-') = '\0';
    return name;
}

static struct step *add(struct plan *plan, enum step_kind kind, const char *action,
                        const char *words, const char *names)
{
    const char *command =
        say(&plan->exam, "%s %s %s", uses_apt(plan) ? APT_GET : "dnf -y", action, words);

    if (!*words || plan_has_printed(plan, command))
        return &plan->unneeded;
    if (plan->exam.distribution->family == OTHER_FAMILY ||
        exists(&plan->exam, "/run/ostree-booted"))
        plan_refuse(plan,
                    "gpubox installs packages only with apt or dnf, on Debian, Ubuntu, Fedora "
                    "and RHEL; 'gpubox doctor' gives the commands for this machine");
    prepare_apt(plan, kind == STEP_INSTALL && *words != '/');

    struct step *step = plan_add(plan, kind);
    step->command = command, step->packages = split(&plan->exam, names, " ");
    for (char **word = step->packages; *word; word++)
        *word = name_of(plan, *word);
    return step;
}

struct step *plan_install_all(struct plan *plan, const char *packages, bool extras)
{
    strlist_split(&plan->coming, packages, " ");
    return add(plan, STEP_INSTALL,
               uses_apt(plan) && !extras ? "install --no-install-recommends" : "install", packages,
               packages);
}

struct step *plan_install(struct plan *plan, const char *packages)
{
    json_object *known = uses_apt(plan) ? dpkg_packages(plan) : nullptr;
    AUTO(strlist) lacking = {};

    FOR_EACH (word, split(&plan->exam, packages, " ")) {
        const char *name = name_of(plan, word);

        if (!strlist_contains(&plan->coming, word) &&
            !(uses_apt(plan) ? json_get_flag(json_object_object_get(known, name), "is_whole")
                             : rpm_has(plan, name)))
            strlist_add(&lacking, word);
    }
    return plan_install_all(plan, joined(&plan->exam, &lacking), false);
}

/* With no record of what is installed, apt sees no conflict with the packages that are to go. */
struct step *plan_download(struct plan *plan, const char *packages)
{
    prepare_apt(plan, true);
    return plan_command(plan, "%s %s",
                        uses_apt(plan) ? APT_GET
                            " -o Dir::State::status=/var/lib/dpkg/none install "
                            "--download-only --no-install-recommends"
                                       : "dnf -y install --downloadonly --allowerasing",
                        packages);
}

void plan_install_from(struct plan *plan, const char *name, const char *place)
{
    add(plan, STEP_INSTALL, "install", place, name);
}

void plan_remove(struct plan *plan, const char *packages)
{
    add(plan, STEP_REMOVE, "remove", packages, packages);
}

void plan_retraction(struct plan *plan,
                     int (*guard)(struct plan *, const struct step *, struct error *))
{
    const char *packages = joined(&plan->exam, &plan->journal.added);

    if (*packages)
        add(plan, STEP_RETRACT, "remove", packages, packages)->guard = guard;
}

void plan_reinstall(struct plan *plan)
{
    if (plan->journal.removed.count > 0)
        plan_install_all(plan, joined(&plan->exam, &plan->journal.removed), false)->advice =
            "the machine has no driver until it succeeds";
}
