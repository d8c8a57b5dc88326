/* The drivers that each distribution can get as packages. */
#include <limits.h>

#include "setup/packages.h"
#include "setup/repositories.h"
#include "setup/setup.h"

constexpr int FIRST_OPEN_BY_DEFAULT = 560; /* of the branches */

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
     "nvidia-tesla-470-smi libnvidia-tesla-470-cfg1 nvidia-persistenced"},
    {DEBIAN, 13, 13, 550, DEBIANS("nvidia-open-kernel-dkms"), DEBIANS("nvidia-kernel-dkms")},
    {UBUNTU, 2204, ANY, 580, "nvidia-driver-580#-open", "nvidia-driver-580#"},
    /* nvidia-driver-470 leads to a later branch, which ignores Kepler. */
    {UBUNTU, 2204, 2204, 470, nullptr, "nvidia-driver-470-server"},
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

/* Ubuntu's packages of one driver end alike, as in "535-server". */
bool complete_own(struct setup *setup)
{
    struct driver_choice old = setup->driver;
    const char *ending =
        dpkg_name_after(setup->plan, say(setup->exam, "libnvidia-compute-%u", old.branch));

    if (old.origin != FROM_DISTRIBUTION)
        return false;
    if (ending) {
        bool is_open = old.branch >= FIRST_OPEN_BY_DEFAULT && driver_need_allows_open(&setup->need);

        setup->driver.is_open = is_open;
        setup->driver.packages =
            say(setup->exam, "nvidia-driver-%u%s%s", old.branch, ending, is_open ? "-open" : "");
    } else if (!take_own(setup) || setup->driver.branch != old.branch) {
        setup->driver = old;
    }
    return setup->driver.packages;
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

/* A card that is newer than our table is newer than the distributions' old branches too. */
bool find_offer(struct setup *setup)
{
    struct exam *exam = setup->exam;
    struct driver_need *need = &setup->need;
    const char *id = *os_release(exam, "ID");

    FOR_EACH_CARD (card)
        if (!card->sm && is_served(setup, card) && need->first_branch < USUAL_BRANCH)
            need->first_branch = USUAL_BRANCH;
    if (prefers_nvidias(setup)
            ? take_nvidias(setup) || (!has_nvidias_drivers(setup->plan) && take_own(setup))
            : take_own(setup) || take_nvidias(setup))
        return true;
    plan_refuse(
        setup->plan,
        "gpubox knows no package for %s of the driver that this machine needs: branch %u%s, "
        "with the %s module. Install that from NVIDIA, and run setup again",
        id ? say(exam, "%s %u", id, distribution_release(setup->plan)) : "this distribution",
        need->last_branch ? need->last_branch : need->first_branch,
        need->last_branch ? "" : " or later", driver_need_allows_open(need) ? "open" : "closed");
    return false;
}
