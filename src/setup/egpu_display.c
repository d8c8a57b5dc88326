/* The display's GPU, for one boot. All of the choice lies in /run. Xorg reads its part through a
 * link, and passes over one that leads nowhere. So a boot that chooses nothing, for whatever
 * reason, is a boot on the internal GPU. */
#include "doctor/route.h"
#include "setup/command.h"
#include "setup/egpu.h"
#include "setup/screens.h"

#define MUTTER_RULE "/run/udev/rules.d/61-gpubox-egpu.rules"
#define VARIABLES "/run/environment.d/60-gpubox-egpu.conf"

const struct card *find_display_card(struct plan *plan, json_object *settings)
{
    struct exam *exam = &plan->exam;
    const char *uuid = json_get_string(settings, "uuid");

    FOR_EACH_CARD (card)
        if (card->gpu && equal(pci_ids_of(exam, card), json_get_string(settings, "ids")) &&
            route_of(exam, card).is_external == json_get_flag(settings, "external") &&
            (!uuid || equal(card->gpu->uuid, uuid)))
            return card;
    return nullptr;
}

/* An output is "unknown" until somebody asks. What fails here shows as a card with no screen. */
void seek_screens(struct plan *plan, const struct card *card)
{
    struct error ignored;

    if (!plan->sysroot)
        command_run(plan, "modprobe nvidia-drm", false, &ignored);
    FOR_EACH (output, outputs_of(&plan->exam, card))
        if (equal(text_of(&plan->exam, "%s", output), "unknown"))
            plan_take_step(plan, &(struct step){STEP_SYSFS, .path = output, .value = "detect"},
                           &ignored);
}

static void plan_udev(struct plan *plan)
{
    if (!exists(&plan->exam, "/run/udev/control"))
        return;
    plan_command(plan, "udevadm control --reload")->may_fail = true;
    plan_command(plan, "udevadm trigger --settle --subsystem-match=drm")->may_fail = true;
}

/* A compositor draws with the first card of its list, and still drives the others' screens. */
static void plan_wayland(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;
    const char *list = say(exam, "/dev/dri/%s", screen_node(exam, card->address));

    FOR_EACH (address, names_in(exam, PCI))
        if (!equal(address, card->address) && screen_node(exam, address))
            list = say(exam, "%s:/dev/dri/%s", list, screen_node(exam, address));
    plan_file(
        plan, VARIABLES,
        say(exam, "KWIN_DRM_DEVICES=%1$s\nWLR_DRM_DEVICES=%1$s\nAQ_DRM_DEVICES=%1$s\n", list));
    plan_file(plan, MUTTER_RULE,
              say(exam,
                  "SUBSYSTEM==\"drm\", KERNEL==\"card[0-9]*\", KERNELS==\"%s\", "
                  "TAG+=\"mutter-device-preferred-primary\"\n",
                  card->address));
    plan_udev(plan);
}

const char *plan_display(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;

    if (!*outputs_of(exam, card))
        return say(exam, "%s has no outputs, or nvidia-drm's modesetting is off", card->name);
    if (!has_screen(exam, card))
        return say(exam, "no screen is connected to %s", card->name);
    if (xorg_lacks_driver(exam))
        return "Xorg lacks NVIDIA's driver";
    if (exam->library_version && !equal(exam->version, exam->library_version))
        return "the driver's module and its libraries are of different versions";
    plan_about(plan, "display", "Give the display to %s", card->name);
    plan_file(plan, DISPLAY_CHOICE,
              say(exam,
                  "# Written for this boot by 'gpubox egpu boot'.\n"
                  "Section \"ServerFlags\"\n"
                  "    Option \"DefaultServerLayout\" \"gpubox-egpu\"\n"
                  "EndSection\n\n"
                  "Section \"ServerLayout\"\n"
                  "    Identifier \"gpubox-egpu\"\n"
                  "    Screen 0 \"gpubox-egpu\"\n"
                  "EndSection\n\n"
                  "Section \"Screen\"\n"
                  "    Identifier \"gpubox-egpu\"\n"
                  "    Device \"gpubox-egpu\"\n"
                  "EndSection\n\n"
                  "Section \"Device\"\n"
                  "    Identifier \"gpubox-egpu\"\n"
                  "    Driver \"nvidia\"\n"
                  "    BusID \"%s\"\n"
                  "    Option \"AllowExternalGpus\" \"true\"\n"
                  "    Option \"AllowEmptyInitialConfiguration\" \"true\"\n"
                  "EndSection\n",
                  bus_id_of(exam, card)));
    plan_wayland(plan, card);
    return nullptr;
}

/* These files are of one boot, and go into no journal. */
void plan_no_display(struct plan *plan)
{
    bool has_rule = exists(&plan->exam, MUTTER_RULE);

    plan_about(plan, "no-display", "Leave the display to the internal GPU");
    plan_removal(plan, DISPLAY_CHOICE);
    plan_removal(plan, VARIABLES);
    plan_removal(plan, MUTTER_RULE);
    if (has_rule)
        plan_udev(plan);
}
