#include "setup/transaction.h"

#include <fnmatch.h>

#include "setup/command.h"
#include "setup/packages.h"

#define DRIVERS_PARTS                                                                              \
    "*nvidia* cuda-drivers* libcuda* libnvcuvid* libnvoptix* libxnvctrl* glx-* update-glx"

#define DRIVERS_USERS                                                                              \
    "*nvidia-container* nvidia-docker* nvidia-cuda-toolkit* nvidia-cuda-dev nvidia-cudnn "         \
    "libcudart*"

static bool fits_any(struct plan *plan, const char *package, const char *patterns)
{
    FOR_EACH (pattern, split(&plan->exam, patterns, " "))
        if (fnmatch(pattern, package, 0) == 0)
            return true;
    return false;
}

static bool is_drivers(struct plan *plan, const char *package)
{
    return fits_any(plan, package, DRIVERS_PARTS) && !fits_any(plan, package, DRIVERS_USERS);
}

bool rpm_has(struct plan *plan, const char *package)
{
    struct error ignored;

    return !plan->sysroot &&
           command_ask(plan, say(&plan->exam, "rpm -q %s", package), nullptr, &ignored);
}

struct effect {
    struct strlist adds, removes;
};

static void effect_clear(struct effect *effect)
{
    strlist_clear(&effect->adds);
    strlist_clear(&effect->removes);
}

/* "Inst NAME (NEW ...)", "Inst NAME [OLD] (NEW ...)" for an upgrade, and "Remv NAME [OLD]". */
static int ask_apt(struct plan *plan, const char *command, struct effect *effect, struct error *err)
{
    char **lines = command_ask(plan, say(&plan->exam, "%s --simulate", command), nullptr, err);

    for (char **line = lines; line && *line; line++) {
        char **words = split(&plan->exam, *line, " ");

        if (equal(words[0], "Inst") && words[1] && words[2] && *words[2] != '[')
            strlist_add(&effect->adds, words[1]);
        else if (equal(words[0], "Remv") && words[1])
            strlist_add(&effect->removes, words[1]);
    }
    return lines ? 0 : -1;
}

/* dnf removes unused dependencies itself, so only the packages that go because they need the named
 * ones are of interest. They stand in a table, under a heading of their own. */
static int ask_dnf(struct plan *plan, const char *packages, struct effect *effect,
                   struct error *err)
{
    int status;
    char **lines =
        command_ask(plan, say(&plan->exam, "dnf --assumeno remove %s", packages), &status, err);
    bool is_within = false;

    for (char **line = lines; line && *line; line++) {
        char **words = split(&plan->exam, *line, " ");
        bool is_heading = ends_with(*line, ":") || after_prefix(*line, "Transaction Summary");

        if (is_heading)
            is_within = equal(*line, "Removing dependent packages:");
        else if (is_within && !is_one_of(words[0], "x86_64 aarch64 i686 noarch")) /* if wrapped */
            strlist_add(&effect->removes, words[0]);
    }
    return lines ? 0 : -1;
}

/* When Ubuntu gives up a branch, it lets the old names lead to a later one. */
static int check_branch(const struct step *step, const struct strlist *adds, struct error *err)
{
    for (size_t i = 0; i < adds->count && step->last_branch; i++) {
        const char *branch = after_prefix(adds->items[i], "libnvidia-compute-");

        if (branch && strtoul(branch, nullptr, 10) > step->last_branch)
            return fail(err, ENOTSUP,
                        "the archive would install %s instead, and these GPUs need branch %u or "
                        "earlier",
                        adds->items[i], step->last_branch);
    }
    return 0;
}

int transaction_record(struct plan *plan, const struct step *step, struct error *err)
{
    struct journal *journal = &plan->journal;
    bool is_asked = uses_apt(plan) && !plan->sysroot, removes = step->kind == STEP_REMOVE;
    AUTO(effect) effect = {};

    if (is_asked && (ask_apt(plan, step->command, &effect, err) < 0 ||
                     check_branch(step, &effect.adds, err) < 0))
        return -1;
    FOR_EACH (name, step->packages) {
        if (is_asked || (!removes && rpm_has(plan, name)))
            continue;
        strlist_add(removes ? &effect.removes : &effect.adds, name);
        if (removes && !plan->sysroot && ask_dnf(plan, name, &effect, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < effect.removes.count; i++)
        if (!is_drivers(plan, effect.removes.items[i]))
            return fail(err, EBUSY,
                        "that would remove %s, which is no part of the driver; if you "
                        "can do without it, remove it yourself",
                        effect.removes.items[i]);
    for (size_t i = 0; i < effect.removes.count; i++)
        if (!strlist_contains(&journal->added, effect.removes.items[i]) &&
            !after_prefix(effect.removes.items[i], "kmod-")) /* akmods builds those */
            journal_note(&journal->removed, effect.removes.items[i]);
    for (size_t i = 0; i < effect.adds.count; i++)
        journal_note(&journal->added, effect.adds.items[i]);
    return 0;
}

static void keep(struct strlist *going, const char *name)
{
    for (size_t i = going->count; i-- > 0;)
        if (equal(going->items[i], name))
            strlist_remove(going, i);
}

/* Fills `others` with the packages that would have to go too. */
static int find_dependents(struct plan *plan, const struct strlist *going, struct strlist *others,
                           struct error *err)
{
    AUTO(effect) effect = {};

    if (going->count > 0 &&
        ask_apt(plan, say(&plan->exam, APT_GET " remove %s", joined(&plan->exam, going)), &effect,
                err) < 0)
        return -1;
    for (size_t i = 0; i < effect.removes.count; i++)
        if (!strlist_contains(going, effect.removes.items[i]))
            strlist_add(others, effect.removes.items[i]);
    return 0;
}

/* Takes out of `going` what the user's later packages rest on. */
static int spare_needed(struct plan *plan, struct strlist *going, struct error *err)
{
    AUTO(strlist) others = {};
    size_t before = going->count;

    if (find_dependents(plan, going, &others, err) < 0)
        return -1;
    if (others.count == 0)
        return 0;

    const char *names = joined(&plan->exam, &others);
    char **needed = command_ask(
        plan, say(&plan->exam, "apt-cache depends --recurse --installed --important %s", names),
        nullptr, err);
    if (!needed)
        return -1;
    FOR_EACH (name, needed)
        keep(going, name);
    if (going->count == before)
        return fail(err, EBUSY, "apt would also remove %.300s; remove those first", names);
    plan_note(plan, "The packages that %s need have been kept.", names);
    return spare_needed(plan, going, err);
}

/* A removed package's settings go too, unless one was edited. Purging an engine can delete its
 * images. dpkg gives some names with their architecture, and apt only a foreign one. */
static int purge_settings(struct plan *plan, char **packages, struct error *err)
{
    struct exam *exam = &plan->exam;
    char **lines = command_ask(plan, "dpkg-query -W -f ${db:Status-Status}=${binary:Package}\\n",
                               nullptr, err);
    AUTO(strlist) purged = {};
    int status;

    for (char **line = lines; line && *line; line++) {
        const char *name = after_prefix(*line, "config-files=");
        const char *bare = name && !ends_with(name, ":i386") ? *split(exam, name, ":") : name;

        if (name && has_word(packages, bare) && !after_prefix(name, "docker") &&
            !after_prefix(name, "containerd") &&
            !line_with(command_ask(plan, say(exam, "dpkg --verify %s", name), &status, err),
                       "? c /"))
            strlist_add(&purged, name);
    }
    if (purged.count == 0)
        return lines ? 0 : -1;
    return command_run(plan, say(exam, "dpkg --purge %s", joined(exam, &purged)), false, err);
}

static int retract_with_apt(struct plan *plan, char **packages, struct error *err)
{
    json_object *known = dpkg_packages(plan);
    AUTO(strlist) going = {};

    /* A kernel that came along with its headers may be the running one by now. */
    FOR_EACH (name, packages)
        if (json_object_object_get(known, name) && !after_prefix(name, "linux-image") &&
            (!after_prefix(name, "linux-modules") || is_drivers(plan, name)))
            strlist_add(&going, name);
    if (spare_needed(plan, &going, err) < 0)
        return -1;

    const char *command =
        say(&plan->exam, APT_GET " -o DPkg::Options::=--force-remove-reinstreq remove %s",
            joined(&plan->exam, &going));
    if (going.count > 0 && command_run(plan, command, false, err) < 0)
        return -1;
    return purge_settings(plan, packages, err);
}

static int retract_with_dnf(struct plan *plan, char **packages, struct error *err)
{
    AUTO(strlist) going = {};

    for (char **name = packages; *name; name++) {
        AUTO(effect) effect = {};
        const char *user = nullptr;

        if (!rpm_has(plan, *name))
            continue;
        if (ask_dnf(plan, *name, &effect, err) < 0)
            return -1;
        for (size_t i = 0; i < effect.removes.count; i++) {
            const char *other = effect.removes.items[i];
            if (!is_drivers(plan, other) && !has_word(packages, other))
                user = other;
        }
        if (user)
            plan_note(plan, "%s has been kept, since %s needs it.", *name, user);
        else
            strlist_add(&going, *name);
    }
    return going.count == 0
               ? 0
               : command_run(plan,
                             say(&plan->exam, "dnf -y remove %s", joined(&plan->exam, &going)),
                             false, err);
}

int transaction_retract(struct plan *plan, const struct step *step, struct error *err)
{
    return (uses_apt(plan) ? retract_with_apt : retract_with_dnf)(plan, step->packages, err);
}
