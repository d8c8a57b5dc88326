/* What stays on the disk for an external card. None of it names the card's address. */
#include "doctor/modules.h"
#include "doctor/route.h"
#include "host/version.h"
#include "setup/egpu.h"
#include "setup/setup.h"
#include "setup/units.h"

#define XORG_FOLDER "/etc/X11/xorg.conf.d"
#define XORG_LINK "99-gpubox-egpu.conf"
#define XWRAPPER "/etc/X11/Xwrapper.config"

constexpr int FIRST_BRANCH_WITH_MODESET = 595;

json_object *egpu_settings(struct plan *plan)
{
    const char *text = text_of(&plan->exam, EGPU_SETTINGS);
    struct error err;
    json_object *settings = text ? json_parse(text, strlen(text), EGPU_SETTINGS, &err) : nullptr;

    if (text && !settings)
        plan_refuse(plan, "%s; remove it, and run 'gpubox egpu enable' again", err.text);
    return plan_keep(plan, settings);
}

/* Between plugs, a card keeps its ids but not its address. From a twin inside the machine it is
 * told by being external, or else by its UUID. */
static void plan_settings(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;
    autojson json_object *settings = json_object_new_object();

    json_set_flag(settings, "display", card);
    if (card && card->gpu) {
        bool is_external = route_of(exam, card).is_external, has_twin = false;

        FOR_EACH_CARD (other)
            has_twin |= other != card && equal(pci_ids_of(exam, other), pci_ids_of(exam, card)) &&
                        route_of(exam, other).is_external == is_external;
        json_set_string(settings, "ids", pci_ids_of(exam, card));
        json_set_flag(settings, "external", is_external);
        if (has_twin && !*card->gpu->uuid)
            plan_refuse(plan,
                        "only its UUID tells %s from its twin, and the driver has not read that "
                        "yet; run 'nvidia-smi' once",
                        card->name);
        if (has_twin)
            json_set_string(settings, "uuid", card->gpu->uuid);
    }
    plan_edit(plan, EGPU_SETTINGS, say(exam, "%s\n", json_pretty(settings)));
}

/* Xorg reads [PCI:]BUS[@DOMAIN]:DEVICE[:FUNCTION], and takes zeros in front of a number. */
static const char *full_bus_id(struct exam *exam, const char *text)
{
    char **parts = split(exam, after_prefix(text, "pci:") ? text + strlen("pci:") : text, ":");
    const char *domain = parts[0] ? strchr(parts[0], '@') : nullptr;
    unsigned long numbers[3] = {};

    for (size_t i = 0; i < LENGTH(numbers) && parts[i]; i++)
        numbers[i] = strtoul(parts[i], nullptr, 10);
    return say(exam, BUS_ID, numbers[0], domain ? strtoul(domain + 1, nullptr, 10) : 0, numbers[1],
               numbers[2]);
}

static bool pins_card(struct exam *exam, char *text, const struct card *card)
{
    bool has_address = false, allows_external = false;

    FOR_EACH (line, split(exam, lower_case(text), "\r\n")) {
        line[strcspn(line, "#")] = '\0';

        char **words = split(exam, line, " \t\"");
        if (equal(words[0], "busid") && words[1] &&
            equal(full_bus_id(exam, words[1]), bus_id_of(exam, card)))
            return true;
        has_address |= equal(words[0], "busid");
        allows_external |= equal(words[0], "option") && equal(words[1], "allowexternalgpus");
    }
    return has_address && allows_external;
}

/* Such a file is the usual cause of a black screen without the card. */
static void plan_fixed_files(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;
    AUTO(strlist) paths = {};

    strlist_add(&paths, "/etc/X11/xorg.conf");
    FOR_EACH (folder, split(exam, XORG_FOLDER " /usr/share/X11/xorg.conf.d", " "))
        FOR_EACH (name, names_in(exam, "%s", folder))
            if (ends_with(name, ".conf") && !equal(name, XORG_LINK))
                strlist_adopt(&paths, path_join(folder, name));
    plan_about(plan, "display",
               "Set aside Xorg's files that name the card's address, which give a "
               "black screen without it");
    for (size_t i = 0; i < paths.count; i++) {
        char *text = text_of(exam, "%s", paths.items[i]);
        if (text && pins_card(exam, text, card))
            plan_removal(plan, say(exam, "%s", paths.items[i]));
    }
}

static bool sets_modeset(char **words, const char *module)
{
    return equal(words[0], "options") && equal(words[1], module) && line_with(words, "modeset=1");
}

/* Debian's modules have names of their own, and options go by those. */
static void plan_modeset(struct plan *plan)
{
    struct exam *exam = &plan->exam;
    const char *module = say(exam, "%s-drm", exam->module.name ? exam->module.name : "nvidia");
    bool is_on = equal(boot_option(exam, "nvidia-drm.modeset"), "1") ||
                 equal(boot_option(exam, "nvidia_drm.modeset"), "1") ||
                 modprobe_setting(exam, sets_modeset, module) ||
                 version_major(exam->version ? exam->version : "") >= FIRST_BRANCH_WITH_MODESET;

    plan_about(plan, "modeset", "Turn on the driver's modesetting, which Wayland needs");
    if (!is_on)
        plan_file(plan, "/etc/modprobe.d/gpubox-egpu.conf",
                  say(exam, "options %s modeset=1\n", module));
    if (!is_on || plan_resumes(plan, "modeset"))
        plan_initramfs(plan);
}

/* gdm starts Xorg without root's rights, and it then cannot drive a second GPU's outputs. */
static void plan_xwrapper(struct plan *plan)
{
    struct exam *exam = &plan->exam;
    const char *manager = link_text(exam, UNIT_FOLDER "/display-manager.service");
    bool is_root = false;
    AUTO(buffer) changed = {};

    if (!manager || !strstr(manager, "gdm") ||
        (!exists(exam, "/usr/lib/xorg/Xorg.wrap") && !exists(exam, "/usr/libexec/Xorg.wrap")))
        return;

    const char *text = plan_read(plan, XWRAPPER);
    if (!text)
        return;
    for (char *rest = say(exam, "%s", text), *line; (line = next_line(&rest));) {
        char **words = split(exam, line, "= \t");
        bool is_setting = equal(words[0], "needs_root_rights");

        is_root = is_setting ? equal(words[1], "yes") : is_root;
        buffer_printf(&changed, "%s%s\n", is_setting ? "# gpubox: " : "", line);
    }
    if (is_root)
        return;
    buffer_printf(&changed, "needs_root_rights=yes\n");
    plan_about(plan, "xwrapper",
               "Let gdm's Xorg run as root, which it needs for the card's outputs");
    plan_edit(plan, XWRAPPER, changed.data);
}

static bool has_internal_card(struct exam *exam, const struct card *external)
{
    FOR_EACH_CARD (card)
        if (card != external && !route_of(exam, card).is_external)
            return true;
    return false;
}

static void plan_display_parts(struct plan *plan, const struct card *card)
{
    struct exam *exam = &plan->exam;

    plan_fixed_files(plan, card);
    plan_about(plan, "prime",
               "Stop prime-select from sending every session to a card that may be absent");
    if (program_path(exam, "prime-select") && equal(text_of(exam, "/etc/prime-discrete"), "on") &&
        !has_internal_card(exam, card))
        plan_command(plan, "prime-select on-demand")->undo = "prime-select nvidia";
    plan_modeset(plan);
    plan_xwrapper(plan);
    plan_about(plan, "display", "Choose the display's GPU anew at each boot");
    plan_unit(plan, "gpubox-egpu.service");
    plan_rules(plan, "gpubox-egpu.rules", "72-gpubox-egpu-display.rules");
    plan_link(plan, XORG_FOLDER "/" XORG_LINK, "../../.." DISPLAY_CHOICE);
    plan->needs_reboot = plan->count > 0;
}

void plan_enable(struct plan *plan, const char *address, bool display)
{
    struct exam *exam = &plan->exam;
    const struct card *card = choose_card(plan, address, display);

    plan_about(plan, "prime", "Let the driver load, which prime-select has turned off");
    plan->needs_reboot = plan_prime(plan);
    if (card && display && !card->gpu)
        plan_refuse(plan,
                    "NVIDIA's driver does not have %s; run 'gpubox setup' and 'gpubox egpu enable' "
                    "first, and reboot",
                    card->name);
    else if (display && xorg_lacks_driver(exam))
        plan_refuse(
            plan,
            "Xorg lacks NVIDIA's driver, nvidia_drv.so; install the driver's desktop packages");
    else if (display && !has_systemd(plan))
        plan_refuse(plan, "the display is chosen by a unit of systemd's, which this machine lacks");
    if (plan->obstacle)
        return;
    if (!exam->library_version)
        plan_note(plan,
                  "NVIDIA's driver is not installed: plug the card in, and run 'gpubox setup'.");
    plan_about(plan, "hotplug", "Make a card's device nodes as soon as it is plugged in");
    plan_settings(plan, display ? card : nullptr);
    plan_rules(plan, "gpubox-nodes.rules", "72-gpubox-egpu.rules");
    if (card && card->gpu && !exists(exam, "/dev/nvidia%u", card->gpu->minor))
        plan_command(plan, "%s configure nodes", program_for_root(plan));
    if (display)
        plan_display_parts(plan, card);
}
