/* Can the kernel use the device at all? */
#include <fcntl.h>

#include "base/tree.h"
#include "doctor/host_rules.h"
#include "doctor/route.h"

static bool sounds_like_enclosure(struct exam *exam, const char *name)
{
    FOR_EACH (word,
              split(exam, "gpu gfx graphics core breakaway gaming node mantiz xg rtx gtx", " "))
        if (strcasestr(name, word))
            return true;
    return false;
}

void thunderbolt_unauthorized(struct exam *exam, struct report *report)
{
    bool has_gpu = exam->card_count > 0 || exam->gpus.count > 0;

    FOR_EACH (device, names_in(exam, THUNDERBOLT)) {
        if (number_in(exam, THUNDERBOLT "/%s/authorized", device) != 0)
            continue;

        const char *name = text_of(exam, THUNDERBOLT "/%s/device_name", device);
        const char *id = text_of(exam, THUNDERBOLT "/%s/unique_id", device);
        const char *level =
            text_of(exam, THUNDERBOLT "/domain%d/security", (int)strtol(device, nullptr, 10));
        name = name ? name : device;
        found(report,
              !has_gpu                            ? SEVERITY_ERROR
              : sounds_like_enclosure(exam, name) ? SEVERITY_WARNING
                                                  : SEVERITY_INFO,
              "The Thunderbolt device %s is not authorised, so a GPU in it is not on the bus",
              name);
        because(report, THUNDERBOLT "/%s/authorized is 0, and the security level is %s", device,
                level ? level : "unknown");
        if (is_one_of(level, LEVELS_WITHOUT_PCIE)) {
            remedy(report, "# that level allows no PCIe: choose user authorisation in the BIOS");
            continue;
        }
        remedy(report, "sudo boltctl enroll --policy auto %s", id ? quoted(report, id) : "UUID");
        remedy(report, "# or run 'sudo gpubox egpu authorize %s'", device);
    }
}

void no_gpu(struct exam *exam, struct report *report)
{
    if (exam->is_wsl && !exists(exam, "/usr/lib/wsl/lib/libcuda.so.1")) {
        found(report, SEVERITY_ERROR, "Windows has given this WSL2 no NVIDIA driver");
        because(report, "/usr/lib/wsl/lib/libcuda.so.1 is missing");
        remedy(report, "# install NVIDIA's driver in Windows, not in Linux, then 'wsl --shutdown'");
    } else if (!exam->is_wsl && exam->knows_pci && exam->card_count == 0 && exam->gpus.count == 0) {
        found(report, SEVERITY_ERROR, "This machine has no NVIDIA GPU");
        because(report, "no display controller in " PCI " has the vendor 0x10de");
        remedy(report, "# if it has one, check the card's seat and power, and the BIOS");
    }
}

/* A device that has gone answers every read with ones. Reading would wake one that sleeps. */
static bool is_silent(struct exam *exam, const struct card *card)
{
    const char *path = say(exam, PCI "/%s/config", card->address);
    autoclose int fd =
        card->is_asleep ? -1 : open_in_root(exam->host.root, path, O_RDONLY | O_NONBLOCK, 0);
    char head[4];

    if (fd < 0 || read(fd, head, sizeof head) != sizeof head)
        return false;
    host_record(&exam->host, path, head, sizeof head);
    return memcmp(head, "\xff\xff\xff\xff", sizeof head) == 0;
}

void off_the_bus(struct exam *exam, struct report *report)
{
    const struct card *silent = nullptr;

    FOR_EACH_CARD (card)
        silent = !silent && is_silent(exam, card) ? card : silent;
    if (!silent && !line_with(exam->kernel_log, "fallen off the bus"))
        return;
    found(report, SEVERITY_ERROR,
          "A GPU has fallen off the bus, which power, heat or an old BIOS can cause");
    if (silent)
        because(report, "the PCI configuration of %s reads as all ones", silent->name);
    because_of_log(exam, "fallen off the bus");
    remedy(report,
           "# power off, reseat the card and its cables, check the supply, update the BIOS");
    remedy(report, "# if it happens again under load, cap the clocks with 'nvidia-smi -lgc'");
}

/* The first window holds the registers, and the second the memory. Each line has a start, an end
 * and flags, and a 64-bit window is followed by an empty one. Returns the line's number, or -1. */
static int unassigned_window(struct exam *exam, const struct card *card)
{
    constexpr int IS_64_BIT = 0x100000;
    char **lines = split(exam, text_of(exam, PCI "/%s/resource", card->address), "\n");
    int memory = 1;

    for (int i = 0; i <= memory && lines[i]; i++) {
        char *rest;
        unsigned long long start = strtoull(lines[i], &rest, 16), end = strtoull(rest, &rest, 16);
        unsigned long long flags = strtoull(rest, nullptr, 16);

        if (i == 0 && flags & IS_64_BIT)
            memory = 2;
        if (start == 0 && (i == 0 || (i == memory && (!card->gpu || end || flags))))
            return i;
    }
    return -1;
}

void pci_no_memory(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        int window = unassigned_window(exam, card);

        if (window < 0)
            continue;
        found(report, SEVERITY_ERROR, "The kernel could give %s no address space", card->name);
        because(report, "BAR%d is unassigned in " PCI "/%s/resource", window, card->address);
        because_of_log(exam, "BAR");
        remedy(report, "# turn on Above 4G Decoding in the BIOS, or boot with pci=realloc");
    }
}

void pci_power(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        const char *state = text_of(exam, PCI "/%s/power_state", card->address);
        const char *status = text_of(exam, PCI "/%s/power/runtime_status", card->address);

        if (!equal(status, "error") && (card->is_asleep || !is_one_of(state, "error D3cold")))
            continue;
        found(report, SEVERITY_ERROR, "The kernel cannot power up %s", card->name);
        because(report, "its power state is %s, and its runtime status %s",
                state ? state : "unknown", status ? status : "unknown");
        remedy(report, "# power off and on; if it happens again, boot with pcie_port_pm=off");
    }
}

void pci_errors(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        char **counts = split(exam, text_of(exam, PCI "/%s/aer_dev_fatal", card->address), "\n");
        const char *total = line_with(counts, "TOTAL_ERR_FATAL");

        if (!total || ends_with(total, " 0"))
            continue;
        found(report, SEVERITY_WARNING, "The link to %s has had fatal errors", card->name);
        because(report, PCI "/%s/aer_dev_fatal has %s", card->address, total);
        remedy(report,
               "# reseat the card and its riser, or lower the slot's PCIe generation in the BIOS");
    }
}

/* Speeds say nothing, since an idle GPU lowers its own. Half the lanes is usual on desktops. */
void link_slow(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        struct route route = route_of(exam, card);

        if (!route.narrowest || route.card_lanes > 32)
            continue;
        found(report,
              route.lanes * 2 >= route.card_lanes || route.is_external ? SEVERITY_INFO
                                                                       : SEVERITY_WARNING,
              "Copies to %s go over %lld of its %lld lanes", card->name, route.lanes,
              route.card_lanes);
        because(report, "current_link_width is %lld at %s%s", route.lanes, route.narrowest,
                route.is_external ? ", as is usual for an external GPU" : "");
        remedy(report, "# use a slot, a port or a cable with more lanes");
    }
}
