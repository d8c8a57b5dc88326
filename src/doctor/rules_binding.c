/* Is the driver that holds each card the right one, and has it started the card? */
#include "doctor/host_rules.h"
#include "doctor/modules.h"
#include "host/generation.h"
#include "host/version.h"

void driver_stuck(struct exam *exam, struct report *report)
{
    if (!exam->is_stuck)
        return;
    found(report, SEVERITY_ERROR, "NVIDIA's kernel module is stuck");
    because(report, "reading " NVIDIA_PROC " does not end");
    because_of_log(exam, "Xid");
    remedy(report, "sudo reboot");
}

const char *free_driver_of(const struct card *card)
{
    return equal(card->holder, "NovaCore")                         ? "nova_core"
           : is_one_of(card->holder, "nouveau nova_core nvidiafb") ? card->holder
                                                                   : nullptr;
}

void nouveau_bound(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        const char *module = free_driver_of(card);

        if (!module)
            continue;

        const char *banned = modprobe_setting(exam, is_blacklisting,
                                              after_prefix(module, "nova") ? "nova-core" : module);
        found(report, exam->gpus.count ? SEVERITY_WARNING : SEVERITY_ERROR,
              "%s holds %s, so NVIDIA's driver cannot", module, card->name);
        because(report, PCI "/%s/driver leads to %s", card->address, card->holder);
        if (banned)
            because(report, "it was loaded in spite of '%s', so the initramfs is older than that",
                    banned);
        if (!exam->library_version && !exam->module.path) {
            if (remedy_driver(exam))
                remedy_by_packages(exam);
            return;
        }
        if (!banned)
            remedy(report, "echo 'blacklist %s' | sudo tee /etc/modprobe.d/blacklist-%s.conf",
                   module, module);
        remedy_reboot(exam);
        remedy_by_packages(exam);
        return;
    }
}

static bool is_claiming(char **words, const char *module)
{
    return equal(words[0], "options") && equal(words[1], module) && line_with(words, "10de:");
}

const char *claim_of(struct exam *exam, const char *driver)
{
    return modprobe_setting(exam, is_claiming, driver);
}

/* One card of several may well be meant for a virtual machine. */
void other_driver_bound(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        const char *forced = text_of(exam, PCI "/%s/driver_override", card->address);
        const char *holder =
            *card->holder || is_empty(forced) || equal(forced, "(null)") ? card->holder : forced;

        if (!*holder || equal(holder, "nvidia") || free_driver_of(card))
            continue;

        const char *setting = claim_of(exam, holder);
        const char *option = line_with(exam->command_line, "10de:");
        found(report, exam->gpus.count ? SEVERITY_INFO : SEVERITY_ERROR,
              "%s is given to the driver %s, so NVIDIA's cannot have it", card->name, holder);
        because(report, PCI "/%s/%s names %s", card->address,
                *card->holder ? "driver" : "driver_override", holder);
        if (setting || option) {
            remedy(report, "# remove '%s'%s", setting ? setting : option,
                   setting ? "" : " from the kernel's command line");
            remedy_reboot(exam);
            continue;
        }
        remedy(report, "echo | sudo tee %s",
               quoted(report, say(exam, PCI "/%s/driver_override", card->address)));
        if (*card->holder)
            remedy(report, "echo %s | sudo tee %s", quoted(report, card->address),
                   quoted(report, say(exam, PCI "/%s/driver/unbind", card->address)));
        remedy(report, "echo %s | sudo tee /sys/bus/pci/drivers_probe",
               quoted(report, card->address));
    }
}

static unsigned branch_of(const struct exam *exam)
{
    const char *version = exam->version ? exam->version : exam->library_version;

    return version ? version_major(version) : 0;
}

/* An old card that only drives a screen, beside one that works, stops nothing. */
static void found_unfit(struct exam *exam, const struct card *card, const char *summary)
{
    if (exam->gpus.count > 0 && is_one_of(card->holder, "vfio-pci pci-stub"))
        return;
    found(&exam->report, !card->gpu && exam->gpus.count ? SEVERITY_WARNING : SEVERITY_ERROR, "%s",
          summary);
    because(&exam->report, "its PCI id is %s, of the %s generation",
            text_of(exam, PCI "/%s/device", card->address), generation_of(card->sm)->name);
    if (remedy_driver(exam))
        remedy_by_packages(exam);
}

static bool is_dropped(const struct exam *exam, const struct card *card)
{
    unsigned last = generation_of(card->sm)->last_branch;

    return card->sm && last && branch_of(exam) > last;
}

static bool is_too_new(const struct exam *exam, const struct card *card)
{
    return card->sm && branch_of(exam) && branch_of(exam) < generation_of(card->sm)->first_branch;
}

void branch_dropped_gpu(struct exam *exam, struct report *)
{
    FOR_EACH_CARD (card)
        if (is_dropped(exam, card))
            found_unfit(exam, card,
                        say(exam, "Driver %u ignores %s; %u is the last branch that serves it",
                            branch_of(exam), card->name, generation_of(card->sm)->last_branch));
}

void driver_too_old(struct exam *exam, struct report *)
{
    FOR_EACH_CARD (card)
        if (is_too_new(exam, card))
            found_unfit(exam, card,
                        say(exam, "Driver %u is older than %s, which needs %u or later",
                            branch_of(exam), card->name, generation_of(card->sm)->first_branch));
}

void needs_open_module(struct exam *exam, struct report *)
{
    FOR_EACH_CARD (card)
        if (card->sm >= FIRST_OPEN_ONLY_SM && equal(exam->flavour, "closed") &&
            !is_too_new(exam, card))
            found_unfit(exam, card,
                        say(exam,
                            "The closed kernel module is installed, and %s needs the open one",
                            card->name));
}

void open_module_old_gpu(struct exam *exam, struct report *)
{
    FOR_EACH_CARD (card)
        if (card->sm && card->sm < FIRST_OPEN_SM && equal(exam->flavour, "open") &&
            !is_dropped(exam, card))
            found_unfit(exam, card,
                        say(exam,
                            "The open kernel module is installed, and %s needs the closed one",
                            card->name));
}

void gpu_excluded(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        if (!card->is_excluded)
            continue;
        found(report, exam->gpus.count ? SEVERITY_WARNING : SEVERITY_ERROR,
              "The driver was told to leave out %s", card->name);
        because(report, NVIDIA_PROC "/gpus/%s/information has 'GPU Excluded: Yes'", card->address);
        remedy(report,
               "# remove NVreg_ExcludedGpus from /etc/modprobe.d or the kernel's command line");
        remedy_reboot(exam);
    }
}

void gpu_not_started(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        const char *failure =
            line_with(exam->kernel_log, say(exam, "%s: RmInitAdapter failed", card->address));
        bool is_refused =
            !card->gpu && !card->is_excluded && (!*card->holder || equal(card->holder, "nvidia"));

        if (!exam->is_loaded || (!failure && (!is_refused || exam->is_container)) ||
            is_dropped(exam, card) || is_too_new(exam, card) ||
            (is_refused && was_found(report, "open-module-old-gpu")))
            continue;
        found(report, SEVERITY_ERROR, "NVIDIA's kernel module is loaded, but could not start %s",
              card->name);
        if (!failure)
            because(report, NVIDIA_PROC "/gpus has no entry for it");
        because_of_log(exam, failure ? failure : "NVRM");
        remedy(report, "sudo dmesg | grep NVRM");
        remedy(
            report,
            "# power off and on; check the card's power cables, and Above 4G Decoding in the BIOS");
    }
}

/* The others are mostly a program's own faults. */
void gpu_xid(struct exam *exam, struct report *report)
{
    const char *serious = nullptr;

    FOR_EACH (line, exam->kernel_log) {
        const char *number = strstr(line, "Xid") ? strstr(line, "): ") : nullptr;
        if (number && is_one_of(*split(exam, number + 2, " ,"), "48 62 64 74 95 119 120 140"))
            serious = line;
    }
    if (!serious)
        return;
    found(report, SEVERITY_WARNING,
          "A GPU has had a fault of its memory, link or firmware since the boot");
    because_of_log(exam, serious);
    remedy(report, "sudo nvidia-smi --gpu-reset");
    remedy(report, "# if it happens again, have the card checked");
}
