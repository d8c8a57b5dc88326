/* Which driver is a host to have, and from where? */
#include "doctor/modules.h"
#include "host/version.h"
#include "setup/packages.h"
#include "setup/repositories.h"
#include "setup/setup.h"
#include "setup/transaction.h"

static const char *dpkg_driver(struct setup *setup, enum origin *origin)
{
    struct plan *plan = setup->plan;
    const char *wanted_pin = say(setup->exam, PINNING "%u", setup->driver.branch);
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
            (after_prefix(name, PINNING) && !equal(name, wanted_pin)) ||
            is_one_of(source, "nvidia-open-gpu-kernel-modules nvidia-persistenced nvidia-modprobe"))
            strlist_add(&names, name);
    }
    return joined(&plan->exam, &names);
}

/* The names of its packages, with spaces between them; or "". */
static const char *installed_driver_packages(struct setup *setup, enum origin *origin)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;
    const char *packages = "";

    *origin = exam->library_version || exam->module.path ? FROM_ELSEWHERE : FROM_NOWHERE;
    if (uses_apt(plan))
        packages = dpkg_driver(setup, origin);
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

    installed_driver_packages(setup, &driver->origin);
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

bool driver_serves(const struct driver_choice *driver, const struct card *card)
{
    struct driver_need need = {};

    driver_need_add(&need, card->sm);
    return driver_need_is_met(&need, driver->branch, driver->is_open);
}

/* A driver that serves some cards is not given up for an old one, which often only drives a
 * screen, unless the user names that card. */
static void narrow_to_served(struct setup *setup)
{
    struct exam *exam = setup->exam;
    bool is_possible = driver_need_can_be_met(&setup->need);
    bool is_too_new = (setup->need.last_branch && setup->driver.branch > setup->need.last_branch) ||
                      (setup->driver.is_open && !driver_need_allows_open(&setup->need));
    struct driver_need need = {};
    const struct card *left_out = nullptr;
    AUTO(strlist) served = {};

    if (*setup->wish.gpus || (is_possible && !is_too_new))
        return;
    FOR_EACH_CARD (card) {
        if (!is_served(setup, card))
            continue;
        if (!driver_serves(&setup->driver, card)) {
            left_out = card;
            continue;
        }
        driver_need_add(&need, card->sm);
        strlist_add(&served, card->address);
    }
    if (!left_out || served.count == 0)
        return;
    plan_note(setup->plan, "The driver does not serve %s, and stays for the other GPUs. %s.",
              left_out->name,
              is_possible ? "For one that serves them all, name each with --gpu ADDRESS"
                          : "No driver can serve them all");
    setup->need = need, setup->wish.gpus = joined(exam, &served);
}

static void refuse_mixture(struct setup *setup)
{
    const struct driver_need *need = &setup->need;
    const struct generation *newest = generation_of(need->newest_sm);

    plan_refuse(setup->plan,
                "no driver can serve all the GPUs: %s GPUs need the closed module of branch %u or "
                "earlier, and %s GPUs %s %u or later. Move one to another machine, or name those "
                "to serve with --gpu ADDRESS",
                generation_of(need->oldest_sm)->name, need->last_branch, newest->name,
                need->newest_sm >= FIRST_OPEN_ONLY_SM ? "the open module of" : "branch",
                newest->first_branch);
}

/* Whether a plan was stopped while it installed the driver that is there. */
static bool is_half_installed(struct plan *plan)
{
    const struct strlist *added = &plan->journal.added;
    json_object *known = dpkg_packages(plan);

    for (size_t i = 0; i < added->count && plan_resumes(plan, "driver"); i++)
        if ((strstr(added->items[i], "nvidia") || equal(added->items[i], "cuda-drivers")) &&
            !after_prefix(added->items[i], PINNING) &&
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
    const char *old = installed_driver_packages(setup, &origin);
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

/* A toolkit brings the driver's libraries along, with no module and nothing that builds one. */
static bool has_only_libraries(struct setup *setup)
{
    struct exam *exam = setup->exam;

    return setup->driver.origin == FROM_DISTRIBUTION && uses_apt(setup->plan) && !exam->is_loaded &&
           !exam->module.path && !has_module_builder(exam) &&
           !dpkg_name_after(setup->plan, "linux-modules-nvidia-");
}

void choose_driver(struct setup *setup)
{
    bool is_installed = read_installed(setup);
    struct driver_choice old = setup->driver;

    if (is_installed)
        narrow_to_served(setup);
    if (!driver_need_can_be_met(&setup->need)) {
        refuse_mixture(setup);
        return;
    }
    add_cuda_need(setup);

    bool serves = is_installed && driver_need_is_met(&setup->need, old.branch, old.is_open);
    bool carries_on =
        is_half_installed(setup->plan) && old.origin != FROM_RUNFILE && (serves || !is_installed);
    if (serves && (carries_on || has_only_libraries(setup)) && complete_own(setup))
        return;
    if (serves && !carries_on)
        return;
    if (find_offer(setup) && !carries_on)
        make_room(setup, old.branch);
}
