/* Detaches a card. The driver can wait for ever when one that is in use is removed. */
#include "doctor/route.h"
#include "setup/egpu.h"
#include "setup/units.h"

#define PERSISTENCE "nvidia-persistenced"

static bool is_persistence(const struct gpu_user *user)
{
    return equal(user->name, "nvidia-persiste") || equal(user->name, PERSISTENCE);
}

/* The processes that use the card, as a list; or null. */
static const char *name_users(struct exam *exam, const struct card *card, bool all)
{
    AUTO(strlist) names = {};
    bool sees_all;

    for (const struct gpu_user *user = users_of(exam, card, &sees_all); user->pid; user++)
        if (all || !is_persistence(user))
            strlist_adopt(&names, xasprintf("%s (%s)", user->name, user->pid));
    return names.count ? pool_keep(&exam->report.pool, strlist_join(&names, ", ")) : nullptr;
}

/* A job may have started since the plan was made. In a sysroot, no daemon has been stopped. */
static int guard_unused(struct plan *plan, const struct step *step, struct error *err)
{
    struct exam *exam = &plan->exam;

    FOR_EACH_CARD (card) {
        const char *slot = say(exam, "%.*s", (int)strcspn(card->address, "."), card->address);
        const char *users =
            strstr(step->path, slot) ? name_users(exam, card, !plan->sysroot) : nullptr;
        if (users)
            return fail(err, EBUSY, "%s is now in use by %.600s", card->name, users);
    }
    return 0;
}

static bool is_loaded(struct exam *exam, const char *module)
{
    return exists(exam, "/sys/module/%s", module);
}

/* With other GPUs, the driver stays. But modesetting holds every card, and lets go by itself only
 * of one that it knows to be external. */
static void plan_unloading(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;
    const char *modules = exam->gpus.count == 1
                              ? "nvidia_peermem nvidia_uvm nvidia_drm nvidia_modeset nvidia"
                          : route_of(exam, card).is_external ? ""
                                                             : "nvidia_drm nvidia_modeset";
    AUTO(strlist) loaded = {};

    FOR_EACH (module, split(exam, card->gpu ? modules : "", " "))
        if (is_loaded(exam, module))
            strlist_add(&loaded, module);
    plan_about(plan, "eject", "Unload the modules that hold the card");
    if (loaded.count > 0)
        plan_command(plan, "rmmod %s", joined(exam, &loaded))->advice =
            "'sudo fuser -v /dev/nvidia*' shows what still uses the driver";
}

/* Its other functions, such as the sound, go before it. */
static void plan_functions(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;
    const char *slot = *split(exam, card->address, ".");

    plan_about(plan, "eject", "Take %s off the bus", card->name);
    for (int function = 7; function >= 0; function--)
        if (exists(exam, PCI "/%s.%d", slot, function))
            plan_sysfs(plan, say(exam, PCI "/%s.%d/remove", slot, function), "1")->guard =
                guard_unused;
}

/* A disk that lies behind the same port of the processor, perhaps in the enclosure; or null. */
static const char *disk_beside(struct exam *exam, const struct card *card)
{
    char **parts = split(exam, real_path(exam, PCI "/%s", card->address), "/");

    while (*parts && !after_prefix(*parts, "pci"))
        parts++;
    FOR_EACH (disk, names_in(exam, "/sys/block"))
        if (*parts && parts[1] &&
            has_word(split(exam, real_path(exam, "/sys/block/%s", disk), "/"), parts[1]))
            return disk;
    return nullptr;
}

/* Which enclosure holds a card is known only if there is just one. Another may have a disk. */
static void plan_withdrawal(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;
    const struct enclosure *own = nullptr;
    const char *disk = route_of(exam, card).is_external ? disk_beside(exam, card) : nullptr;
    size_t devices = 0, cards = 0;

    if (disk) {
        plan_note(plan, "The disk %s may hang on the card's cable: unmount it before you unplug.",
                  disk);
        return;
    }
    for (const struct enclosure *device = enclosures_of(exam); device->id; device++)
        if (device->is_authorized)
            own = device, devices++;
    FOR_EACH_CARD (other)
        cards += route_of(exam, other).is_external;
    if (devices != 1 || cards != 1 || !route_of(exam, card).is_external || !own->can_withdraw)
        return;
    plan_about(plan, "eject", "Withdraw the approval of %s", own->name);
    plan_sysfs(plan, say(exam, THUNDERBOLT "/%s/authorized", own->id), "0")->may_fail = true;
}

void plan_eject(struct plan *plan, const char *address)
{
    struct exam *exam = &plan->exam;
    const struct card *card = choose_card(plan, address, true);

    if (!card)
        return;

    bool has_daemon = name_users(exam, card, true), can_stop = systemd_runs(plan);
    const char *users = name_users(exam, card, !can_stop);
    if (users)
        plan_refuse(plan,
                    "%s is in use by %s; end those, or stop the display manager if they are the "
                    "desktop, and try again",
                    card->name, users);
    else if (exam->is_stuck || is_one_of(card->holder, "vfio-pci"))
        plan_refuse(plan,
                    "%s is held by %s, whose users cannot be seen; shut the machine down to "
                    "unplug it",
                    card->name, exam->is_stuck ? "a driver that is stuck" : card->holder);
    if (plan->obstacle)
        return;
    plan_about(plan, "eject", "Stop the persistence daemon, which holds the card");
    if (has_daemon)
        plan_command(plan, "systemctl stop " PERSISTENCE);
    plan_unloading(plan, card);
    plan_functions(plan, card);
    if (find_display_card(plan, egpu_settings(plan)) == card)
        plan_no_display(plan);
    plan_withdrawal(plan, card);
    plan_about(plan, "eject", "Start again what the other GPUs need");
    if (exam->gpus.count > 1 && card->gpu && !route_of(exam, card).is_external &&
        is_loaded(exam, "nvidia_drm"))
        plan_command(plan, "modprobe nvidia-drm")->is_final = true;
    if (has_daemon && exam->gpus.count > 1)
        plan_command(plan, "systemctl start " PERSISTENCE)->is_final = true;
}
