/* Clears away what keeps the module from its cards: other drivers, settings, and Secure Boot. */
#include "doctor/modules.h"
#include "setup/packages.h"
#include "setup/screens.h"
#include "setup/setup.h"

#define BLACKLIST "/etc/modprobe.d/gpubox-blacklist.conf"
#define SHIM_VARIABLE "/sys/firmware/efi/efivars/%s-605dab50-e046-4300-abb6-3dd810dd8b23"

void plan_initramfs(struct plan *plan)
{
    const char *command = plan->exam.distribution->rebuild_initramfs;

    if (command)
        plan_refresh(plan, command);
    else
        plan_note(plan, "Rebuild the initramfs, so that it has the new settings of modprobe.");
}

bool plan_prime(struct plan *plan)
{
    if (!program_path(&plan->exam, "prime-select") ||
        !equal(text_of(&plan->exam, "/etc/prime-discrete"), "off"))
        return false;
    plan_command(plan, "prime-select on-demand")->undo = "prime-select intel";
    return true;
}

/* Makes a comment of a setting that is "FILE: LINE". Files outside /etc are packages', which would
 * write them again. */
static bool plan_comment(struct plan *plan, const char *setting)
{
    struct exam *exam = &plan->exam;
    const char *path = after_prefix(setting, "/etc/") ? *split(exam, setting, ":") : nullptr;
    const char *text = path ? plan_read(plan, path) : nullptr;
    AUTO(buffer) changed = {};

    if (!text) {
        plan_note(plan, "Remove this setting, and run setup again: %s", setting);
        return false;
    }
    for (size_t length; *text; text += length) {
        length = strcspn(text, "\n");
        length += text[length] == '\n';

        char *line = say(exam, "%.*s", (int)length, text),
             *bare = trim(say(exam, "%s", skip_bom(line)));
        bool is_meant = equal(bare, strstr(setting, ": ") + 2);
        buffer_printf(&changed, "%s%s", is_meant ? "# gpubox: " : "", line);
    }
    plan_edit(plan, path, changed.data);
    return true;
}

/* Only if every device that the line names is NVIDIA's, and no card is to stay with the holder. */
static bool plan_release(struct setup *setup, const char *holder)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;
    const char *setting = claim_of(exam, holder);
    const char *ids = setting ? strstr(setting, "ids=") : nullptr;

    if (!ids)
        return false;
    FOR_EACH_CARD (card)
        if (equal(card->holder, holder) && !is_served(setup, card))
            return false;
    FOR_EACH (id, split(exam, *split(exam, ids + strlen("ids="), " \t"), ",\""))
        if (!after_prefix(id, "10de:"))
            return false;
    return plan_comment(plan, setting);
}

/* Every free driver that could take a card is named, since the next would step in for the first.
 * nouveau can still be loaded by name, which Fedora does when NVIDIA's module fails. */
static void plan_blacklist(struct setup *setup, const char *holder)
{
    bool is_banned = modprobe_setting(setup->exam, is_blacklisting,
                                      after_prefix(holder, "nova") ? "nova-core" : holder);

    if (!is_banned)
        plan_file(setup->plan, BLACKLIST,
                  "# Leaves NVIDIA's cards to NVIDIA's driver. Written by 'gpubox setup'.\n"
                  "blacklist nouveau\n"
                  "blacklist nova_core\n"
                  "blacklist nvidiafb\n");
}

/* nouveau goes from every card, and so does a driver that is replaced. */
static void protect_screens(struct setup *setup)
{
    struct exam *exam = setup->exam;

    FOR_EACH_CARD (card)
        if ((free_driver_of(card) || card->gpu) && !driver_serves(&setup->driver, card) &&
            has_screen(exam, card))
            plan_refuse(setup->plan,
                        "%s has a screen, and would be left with no driver; connect the screen to "
                        "another GPU or unplug it, and run setup again",
                        card->name);
}

/* A screen's only driver is not taken away unless NVIDIA's has a module to follow it. */
void plan_free_cards(struct setup *setup)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;
    const char *free_driver = nullptr, *other = nullptr, *module;
    bool has_module = setup->driver.packages || exam->module.path || plan_has_topic(plan, "module");
    bool changes = plan_resumes(plan, "free-card");

    FOR_EACH_CARD (card) {
        if (is_served(setup, card) && free_driver_of(card))
            free_driver = free_driver_of(card);
        else if (is_served(setup, card) && *card->holder && !equal(card->holder, "nvidia"))
            other = card->holder;
    }
    setup->is_held_back |= free_driver || other;
    if (!has_module)
        return;
    if (free_driver || setup->driver.packages)
        protect_screens(setup);
    if (free_driver) {
        plan_about(plan, "free-card",
                   "Keep %s from the cards, so that NVIDIA's driver can have them", free_driver);
        plan_blacklist(setup, free_driver);
        changes = true;
    }
    if (other && exam->gpus.count == 0) {
        plan_about(plan, "free-card", "Stop giving the cards to %s", other);
        changes |= plan_release(setup, other);
    }

    const char *block =
        was_found(&exam->report, "module-blocked") ? module_block(exam, &module) : nullptr;
    setup->is_held_back |= block && !exam->is_loaded;
    if (block && *block == '/') {
        plan_about(plan, "free-card", "Let the module %s load", module);
        changes |= plan_prime(plan) || plan_comment(plan, block);
    }
    if (!changes)
        return;
    plan_about(plan, "free-card", "Rebuild the initramfs, which has a copy of modprobe's settings");
    plan_initramfs(plan);
    plan->needs_reboot = setup->is_held_back = true;
}

bool plan_signing_key(struct setup *setup)
{
    struct exam *exam = setup->exam;

    if (exam->distribution->family != FEDORA || !signing_rule(exam) ||
        exists(exam, "%s", exam->distribution->certificate))
        return false;
    plan_command(setup->plan, "kmodgenca -a");
    return true;
}

static bool is_listed_in(struct exam *exam, const char *path)
{
    AUTO(buffer) certificate = {};
    AUTO(buffer) list = {};

    return host_read(&exam->host, exam->distribution->certificate, &certificate) &&
           certificate.size > 0 && host_read(&exam->host, path, &list) &&
           memmem(list.data, list.size, certificate.data, certificate.size);
}

bool enrolment_waits(struct exam *exam)
{
    return is_listed_in(exam, say(exam, SHIM_VARIABLE, "MokNew"));
}

/* shim shows the keys that it trusts. */
void plan_enrolment(struct setup *setup)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;
    const char *certificate = exam->distribution->certificate, *rule = signing_rule(exam);

    /* A distribution signs the modules that it builds itself. */
    bool is_built_here = has_module_builder(exam) || setup->driver.origin == FROM_RUNFILE;

    if (!rule || (!setup->driver.packages && (exam->is_loaded || !is_built_here)) ||
        is_listed_in(exam, "/sys/firmware/efi/mok-variables/MokListRT") ||
        is_listed_in(exam, say(exam, SHIM_VARIABLE, "MokListRT")))
        return;
    setup->is_held_back = true;
    if (setup->driver.origin == FROM_RUNFILE || !exists(exam, "/sys/firmware/efi")) {
        plan_note(plan,
                  "The kernel takes only signed modules (%s): sign the driver's with a key "
                  "that it trusts.",
                  rule);
        return;
    }
    plan->needs_reboot = true;
    plan_about(plan, "secure-boot", "%s: have the firmware trust the key that signs the module",
               rule);
    if (!enrolment_waits(exam)) {
        plan_install(plan, program_path(exam, "mokutil") ? "" : "mokutil");
        if (!setup->driver.packages && exam->distribution->family == FEDORA &&
            (plan_signing_key(setup) || plan_resumes(plan, "secure-boot")))
            plan_builds(setup, true);
        if (setup->wish.may_ask) {
            struct step *step = plan_command(plan, "mokutil --import %s", certificate);
            step->asks = true, step->undo = REVOKE_ENROLMENT;
        } else {
            plan_note(plan,
                      "%s. Before the reboot, run 'sudo mokutil --import %s', which asks you "
                      "to make up a password.",
                      rule, certificate);
        }
    }
    plan_note(plan, "At the next boot, be at the machine's console: choose 'Enroll MOK' within 10 "
                    "seconds, and type the password that you gave mokutil.");
}
