#include "setup/setup.h"

#include "host/version.h"
#include "setup/engines.h"
#include "setup/units.h"

constexpr int BOARD_GPUS = 8;

bool wants_extra(const struct setup *setup, const char *name)
{
    return is_one_of(name, setup->wish.extras);
}

/* A card that is given to virtual machines, beside one that is not, is meant to be. */
bool is_served(const struct setup *setup, const struct card *card)
{
    const struct exam *exam = setup->exam;

    if (*setup->wish.gpus)
        return is_one_of(card->address, setup->wish.gpus);
    FOR_EACH_CARD (other)
        if (!is_one_of(other->holder, "vfio-pci pci-stub"))
            return !is_one_of(card->holder, "vfio-pci pci-stub");
    return true;
}

static void settle_wish(struct setup *setup, bool is_explicit)
{
    struct journal *journal = &setup->plan->journal;
    struct wish *wish = &setup->wish;
    const char *extras = json_get_string(journal->wish, "extras");
    const char *gpus = json_get_string(journal->wish, "gpus");

    if (!is_explicit && extras && gpus) {
        wish->cuda = (unsigned)json_get_int(journal->wish, "cuda", 0);
        wish->extras = say(setup->exam, "%s", extras);
        wish->gpus = say(setup->exam, "%s", gpus);
    }
    json_object_put(journal->wish);
    journal->wish = json_object_new_object();
    json_set_int(journal->wish, "cuda", wish->cuda);
    json_set_string(journal->wish, "extras", wish->extras);
    json_set_string(journal->wish, "gpus", wish->gpus);
}

/* A board of B200s or B300s has its switches behind network adapters, and not on the bus. */
static void read_cards(struct setup *setup)
{
    struct exam *exam = setup->exam;
    size_t board_gpus = 0;

    FOR_EACH (address, split(exam, setup->wish.gpus, " ")) {
        bool is_known = false;
        FOR_EACH_CARD (card)
            is_known |= equal(card->address, address);
        if (!is_known)
            plan_refuse(setup->plan, "there is no NVIDIA GPU at %s; 'lspci -D -d 10de:' lists them",
                        address);
    }
    FOR_EACH_CARD (card) {
        if (is_served(setup, card))
            driver_need_add(&setup->need, card->sm);
        board_gpus += card->sm == 100 || card->sm == 103;
    }
    setup->has_fabric = exam->switch_count > 0 || board_gpus >= BOARD_GPUS;
    setup->has_desktop = link_text(exam, UNIT_FOLDER "/display-manager.service") ||
                         (program_path(exam, "Xorg") &&
                          !strlist_contains(&setup->plan->journal.added, "xserver-xorg-core"));
}

/* What stops the GPU, and that setup does not mend. */
static void note_other_faults(struct setup *setup)
{
    const struct report *report = &setup->exam->report;

    for (size_t i = 0; i < report->count; i++) {
        const struct finding *finding = &report->findings[i];
        bool is_mended = finding->setup_mends ||
                         (setup->driver.packages &&
                          (finding->layer == MODULE_LAYER || finding->layer == LIBRARY_LAYER) &&
                          !equal(finding->id, "other-driver-bound")) ||
                         (equal(finding->id, "other-driver-bound") &&
                          plan_has_topic(setup->plan, "free-card")) ||
                         (equal(finding->id, "version-mismatch") && setup->plan->needs_reboot);

        if (!is_mended && (finding->severity == SEVERITY_ERROR ||
                           (finding->severity && equal(finding->id, "tb-unauthorized"))))
            plan_note(setup->plan, "%s. setup does not mend that; 'gpubox doctor' says how to.",
                      finding->summary);
    }
}

void plan_setup(struct plan *plan, struct wish wish, bool is_explicit)
{
    struct exam *exam = &plan->exam;
    struct setup setup = {plan, exam, wish};
    /* Windows, or the host round a container, has the kernel and the driver. */
    bool owns_kernel = !exam->is_wsl && !exam->is_container;

    examine_host(exam, NETWORK_LAYER);
    settle_wish(&setup, is_explicit);
    read_cards(&setup);
    if (exam->library_version)
        setup.driver.branch = version_major(exam->library_version);
    if (owns_kernel && exam->card_count > 0 && !exam->is_stuck) {
        choose_driver(&setup);
        if (plan->obstacle)
            return;
        plan_driver(&setup);
        plan_module(&setup);
        plan_free_cards(&setup);
        plan_enrolment(&setup);
        plan_services(&setup);
    }
    if (!exam->is_container)
        plan_namespaces(&setup);
    if (exam->card_count > 0 || exam->gpus.count > 0 || exam->is_wsl)
        plan_engines(&setup);
    plan_extras(&setup);
    note_other_faults(&setup);
}
