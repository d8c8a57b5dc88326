/* Which driver is a host to have, and from where? */
#include <limits.h>

#include "doctor/modules.h"
#include "host/version.h"
#include "setup/packages.h"
#include "setup/repositories.h"
#include "setup/setup.h"
#include "setup/transaction.h"

#define ANY UINT_MAX
#define DEBIANS(module) "nvidia-driver# " module " libcuda1 nvidia-smi nvidia-persistenced"
#define FUSIONS(suffix) "akmod-nvidia" suffix " xorg-x11-drv-nvidia" suffix "-cuda"

/* The distributions' own drivers; the first that serves is taken. A '#' is where a name differs
 * on a machine with no desktop. RPM Fusion's packages choose their flavour by the cards. */
static const struct offer {
    enum family family;
    unsigned first_release, last_release;
    unsigned branch;
    const char *open, *closed; /* null if it has no such module */
    bool follows_newest;       /* it has that branch or a later one */
} offers[] = {
    /* The open module of 535 refuses GeForce cards. */
    {DEBIAN, 12, 12, 535, nullptr, DEBIANS("nvidia-kernel-dkms")},
    {DEBIAN, 12, 12, 470, nullptr,
     "nvidia-tesla-470-driver# nvidia-tesla-470-kernel-dkms libnvidia-tesla-470-cuda1 "
     "nvidia-tesla-470-smi nvidia-persistenced"},
    {DEBIAN, 13, 13, 550, DEBIANS("nvidia-open-kernel-dkms"), DEBIANS("nvidia-kernel-dkms")},
    {UBUNTU, 2204, ANY, 580, "nvidia-driver-580#-open", "nvidia-driver-580#"},
    {UBUNTU, 2204, 2204, 470, nullptr, "nvidia-driver-470#"},
    {FEDORA, 41, 43, 580, FUSIONS(""), FUSIONS("")},
    {FEDORA, 44, 99, 595, FUSIONS(""), nullptr, true},
    {FEDORA, 44, 99, 580, nullptr, FUSIONS("-580xx")},
    {FEDORA, 41, 99, 470, nullptr, FUSIONS("-470xx")},
};

static bool take_offer(struct setup *setup, const struct offer *offer)
{
    const struct driver_need *need = &setup->need;
    unsigned branch = offer->follows_newest && need->first_branch > offer->branch
                          ? need->first_branch
                          : offer->branch;
    bool is_open = offer->open && driver_need_allows_open(need);
    const char *packages = is_open ? offer->open : offer->closed;

    if (!packages || !driver_need_is_met(need, branch, is_open))
        return false;

    const char *mark = strchr(packages, '#');
    if (mark)
        packages = say(setup->exam, "%.*s%s%s", (int)(mark - packages), packages,
                       setup->has_desktop && !setup->has_fabric ? ""
                       : offer->family == UBUNTU                ? "-server"
                                                                : "-libs",
                       mark + 1);
    setup->driver = (struct driver_choice){FROM_DISTRIBUTION, branch, is_open, packages};
    return true;
}

static bool take_own(struct setup *setup)
{
    unsigned release = distribution_release(setup->plan);

    if (release == 0 && setup->exam->distribution->family == UBUNTU)
        release = ANY;
    for (const struct offer *offer = offers; offer < offers + LENGTH(offers); offer++)
        if (offer->family == setup->exam->distribution->family && release >= offer->first_release &&
            release <= offer->last_release && take_offer(setup, offer))
            return true;
    return false;
}

static bool take_nvidias(struct setup *setup)
{
    const struct nvidia_repository *repository = nvidia_repository_of(setup->plan);
    const struct driver_need *need = &setup->need;
    bool is_open = driver_need_allows_open(need);

    if (!repository || !repository->first_branch)
        return false;

    unsigned branch = need->first_branch > repository->first_branch ? need->first_branch
                                                                    : repository->first_branch;
    if (!driver_need_is_met(need, branch, is_open))
        return false;
    setup->driver = (struct driver_choice){FROM_NVIDIA, branch, is_open,
                                           is_open ? "nvidia-open" : "cuda-drivers"};
    return true;
}

/* Debian has no fabric manager and no NCCL, and no distribution has Blackwell's subnet manager. */
static bool prefers_nvidias(struct setup *setup)
{
    bool is_debian = setup->exam->distribution->family == DEBIAN;

    return has_nvidias_drivers(setup->plan) ||
           (setup->has_fabric && (is_debian || setup->need.newest_sm >= FIRST_OPEN_ONLY_SM)) ||
           (is_debian && !debians_toolkit_serves(setup));
}

static const char *dpkg_driver(struct plan *plan, enum origin *origin)
{
    AUTO(strlist) names = {};

    json_object_object_foreach (dpkg_packages(plan), name, package) {
        const char *source = json_get_string(package, "source");
        const char *maintainer = json_get_string(package, "maintainer");
        bool is_core = after_prefix(name, "libcuda1") || after_prefix(name, "libnvidia-compute") ||
                       (after_prefix(name, "libnvidia-") && ends_with(name, "-cuda1"));

        if (is_core)
            *origin =
                maintainer && strstr(maintainer, "nvidia.com") ? FROM_NVIDIA : FROM_DISTRIBUTION;
        if (is_core || after_prefix(source, "nvidia-graphics-drivers") ||
            after_prefix(name, "nvidia-driver-pinning") ||
            is_one_of(source, "nvidia-open-gpu-kernel-modules nvidia-persistenced nvidia-modprobe"))
            strlist_add(&names, name);
    }
    return joined(&plan->exam, &names);
}

/* The names of its packages, with spaces between them; or "". */
static const char *installed_driver_packages(struct plan *plan, enum origin *origin)
{
    struct exam *exam = &plan->exam;
    const char *packages = "";

    *origin = exam->library_version || exam->module.path ? FROM_ELSEWHERE : FROM_NOWHERE;
    if (uses_apt(plan))
        packages = dpkg_driver(plan, origin);
    FOR_EACH (name, names_in(exam, "/usr/src/akmods"))
        if (after_prefix(name, "nvidia") && ends_with(name, "-kmod.latest"))
            *origin = FROM_DISTRIBUTION,
            packages = say(exam, "akmod-%1$.*2$s xorg-x11-drv-%1$.*2$s xorg-x11-drv-%1$.*2$s-cuda",
                           name, (int)(strlen(name) - strlen("-kmod.latest")));
    if (*origin == FROM_ELSEWHERE && exam->distribution->family == RHEL &&
        has_nvidias_drivers(plan))
        *origin = FROM_NVIDIA, packages = "nvidia-driver nvidia-driver-cuda nvidia-kmod-common";
    if (program_path(exam, "nvidia-uninstall") || program_path(exam, "nvidia-installer"))
        *origin = FROM_RUNFILE;
    return packages;
}

/* What is on the disk counts, since that is what the next boot loads. */
static bool read_installed(struct setup *setup)
{
    struct exam *exam = setup->exam;
    struct driver_choice *driver = &setup->driver;

    installed_driver_packages(setup->plan, &driver->origin);
    if (exam->module.path && !exam->module.licence && !equal(exam->version, exam->library_version))
        module_read_info(exam, &exam->module, exam->kernel, true);
    driver->is_open = exam->module.licence ? strstr(exam->module.licence, "MIT") != nullptr
                      : exam->flavour      ? equal(exam->flavour, "open")
                                           : setup->need.newest_sm >= FIRST_OPEN_ONLY_SM;
    return driver->branch;
}

static void add_cuda_need(struct setup *setup)
{
    struct driver_need *need = &setup->need;
    const struct generation *oldest = generation_of(need->oldest_sm);
    unsigned cuda = setup->wish.cuda;

    if (!cuda)
        return;
    if (need->oldest_sm && oldest->last_cuda && cuda > cuda_number(oldest->last_cuda))
        plan_refuse(setup->plan,
                    "no driver can serve: CUDA %s does not run on %s GPUs; the last "
                    "that does is %s",
                    cuda_label(cuda).text, oldest->name, oldest->last_cuda);

    unsigned branch = version_major(first_driver_of(cuda, false));
    if (branch > need->first_branch)
        need->first_branch = branch;
}

static bool serves_a_card(struct setup *setup)
{
    struct exam *exam = setup->exam;

    FOR_EACH_CARD (card) {
        struct driver_need own = {};

        driver_need_add(&own, card->sm);
        if (driver_need_is_met(&own, setup->driver.branch, setup->driver.is_open))
            return true;
    }
    return false;
}

static void refuse_mixture(struct setup *setup, bool is_installed)
{
    const struct driver_need *need = &setup->need;
    const char *cause =
        say(setup->exam,
            "%s GPUs need the closed module of branch %u or earlier, and %s GPUs %s %u or later",
            generation_of(need->oldest_sm)->name, need->last_branch,
            generation_of(need->newest_sm)->name,
            need->newest_sm >= FIRST_OPEN_ONLY_SM ? "the open module of" : "branch",
            generation_of(need->newest_sm)->first_branch);

    if (is_installed && !setup->wish.cuda && serves_a_card(setup))
        plan_note(setup->plan, "No driver can serve all the GPUs, so the present one stays: %s.",
                  cause);
    else
        plan_refuse(setup->plan,
                    "no driver can serve all the GPUs: %s. Move one to another machine, "
                    "or name those to serve with --gpu ADDRESS",
                    cause);
}

/* Whether a plan was stopped while it installed the driver that is there. */
static bool is_half_installed(struct plan *plan)
{
    const struct strlist *added = &plan->journal.added;
    json_object *known = dpkg_packages(plan);

    for (size_t i = 0; i < added->count && plan_resumes(plan, "driver"); i++)
        if ((strstr(added->items[i], "nvidia") || equal(added->items[i], "cuda-drivers")) &&
            (uses_apt(plan) ? json_object_object_get(known, added->items[i]) != nullptr
                            : rpm_has(plan, added->items[i])))
            return true;
    return false;
}

/* Two drivers' files must never meet. Only the distribution's packages can be put back by name, so
 * only they are replaced. */
static void make_room(struct setup *setup, unsigned old_branch)
{
    struct plan *plan = setup->plan;
    enum origin origin;
    const char *old = installed_driver_packages(plan, &origin);
    const char *wanted =
        say(setup->exam, "this machine needs branch %u of the driver, with the %s module",
            setup->driver.branch, setup->driver.is_open ? "open" : "closed");

    if (origin == FROM_RUNFILE)
        plan_refuse(plan,
                    "%s, and gpubox never installs over a driver from NVIDIA's runfile; remove "
                    "that with 'sudo nvidia-uninstall', and run setup again",
                    wanted);
    else if (origin == FROM_ELSEWHERE)
        plan_refuse(plan,
                    "%s, and has %s that belongs to no package that gpubox knows; remove that "
                    "in the way that it was installed, and run setup again",
                    wanted,
                    old_branch ? say(setup->exam, "a driver %u", old_branch)
                               : setup->exam->module.path);
    else if (origin == FROM_NVIDIA)
        plan_refuse(plan,
                    "%s, and --undo could not put back the one from NVIDIA's repository; remove "
                    "it with 'sudo %s remove %s', and run setup again",
                    wanted, uses_apt(plan) ? "apt-get" : "dnf", old);
    else if (origin == FROM_DISTRIBUTION)
        setup->old_packages = old;
}

void choose_driver(struct setup *setup)
{
    struct exam *exam = setup->exam;
    bool is_installed = read_installed(setup);
    struct driver_choice old = setup->driver;

    if (!driver_need_can_be_met(&setup->need)) {
        refuse_mixture(setup, is_installed);
        return;
    }
    add_cuda_need(setup);

    bool serves = is_installed && driver_need_is_met(&setup->need, old.branch, old.is_open);
    bool carries_on =
        is_half_installed(setup->plan) && old.origin != FROM_RUNFILE && (serves || !is_installed);
    if (serves && !carries_on)
        return;
    FOR_EACH_CARD (card)
        if (!card->sm && is_served(setup, card) && setup->need.first_branch < USUAL_BRANCH)
            setup->need.first_branch = USUAL_BRANCH;
    if (prefers_nvidias(setup)
            ? take_nvidias(setup) || (!has_nvidias_drivers(setup->plan) && take_own(setup))
            : take_own(setup) || take_nvidias(setup)) {
        if (!carries_on)
            make_room(setup, old.branch);
        return;
    }

    const struct driver_need *need = &setup->need;
    plan_refuse(
        setup->plan,
        "gpubox knows no package for %s of the driver that this machine needs: "
        "branch %u or %s, with the %s module. Install that from NVIDIA, and run setup again",
        *os_release(exam, "ID")
            ? say(exam, "%s %u", *os_release(exam, "ID"), distribution_release(setup->plan))
            : "this distribution",
        need->last_branch ? need->last_branch : need->first_branch,
        need->last_branch ? "an earlier one that serves it" : "later",
        driver_need_allows_open(need) ? "open" : "closed");
}
