/* Facts about an external card. */
#include <ctype.h>

#include "doctor/route.h"
#include "host/loader_cache.h"
#include "setup/egpu.h"
#include "setup/screens.h"

const struct card *choose_card(struct plan *plan, const char *address, bool must_be)
{
    struct exam *exam = &plan->exam;
    const struct card *chosen = nullptr;

    for (size_t i = 0; i < exam->card_count; i++) {
        const struct card *card = &exam->cards[i];

        if (address ? !equal(card->address, address) : !route_of(exam, card).is_external)
            continue;
        if (chosen && must_be)
            plan_refuse(plan, "there are external GPUs at %s and %s; name one with --gpu ADDRESS",
                        chosen->address, card->address);
        chosen = card;
    }
    if (!chosen && address)
        plan_refuse(plan, "there is no NVIDIA GPU at %s; 'gpubox egpu status' lists them", address);
    else if (!chosen && must_be)
        plan_refuse(plan,
                    "no external NVIDIA GPU is on the bus; plug it in and authorise it, or name "
                    "one that looks internal, as on OCuLink, with --gpu ADDRESS");
    return plan->obstacle ? nullptr : chosen;
}

/* sysfs has DOMAIN:BUS:DEVICE.FUNCTION in hex, and Xorg reads decimal. */
const char *bus_id_of(struct exam *exam, const struct card *card)
{
    char **parts = split(exam, card->address, ":.");
    unsigned long numbers[4] = {};

    for (size_t i = 0; i < LENGTH(numbers) && parts[i]; i++)
        numbers[i] = strtoul(parts[i], nullptr, 16);
    return say(exam, BUS_ID, numbers[1], numbers[0], numbers[2], numbers[3]);
}

const char *pci_ids_of(struct exam *exam, const struct card *card)
{
    AUTO(strlist) ids = {};

    FOR_EACH (name, split(exam, "vendor device subsystem_vendor subsystem_device", " ")) {
        long long id = number_in(exam, PCI "/%s/%s", card->address, name);
        strlist_adopt(&ids, xasprintf("%04llx", id < 0 ? 0 : id));
    }
    return pool_keep(&exam->report.pool, strlist_join(&ids, ":"));
}

bool xorg_lacks_driver(struct exam *exam)
{
    FOR_EACH (folder, split(exam,
                            "lib/xorg/modules/drivers lib64/xorg/modules/drivers lib/" TRIPLET
                            "/nvidia/xorg lib/nvidia/xorg",
                            " "))
        if (exists(exam, "/usr/%s/nvidia_drv.so", folder))
            return false;
    return program_path(exam, "Xorg");
}

/* A container may have the node in another folder, and a node may have been made anew. */
static bool names_node(struct exam *exam, const char *text, char **nodes)
{
    const char *name = text && *text == '/' ? *split(exam, path_name(text), " ") : nullptr;

    FOR_EACH (node, nodes)
        if (equal(name, node) && (strstr(text, "/dev/") || !strchr(text + 1, '/')))
            return true;
    return false;
}

static bool uses_nodes(struct exam *exam, const char *pid, char **nodes)
{
    FOR_EACH (fd, names_in(exam, "/proc/%s/fd", pid))
        if (names_node(exam, link_text(exam, "/proc/%s/fd/%s", pid, fd), nodes))
            return true;
    for (char **line = lines_about(exam, say(exam, "/proc/%s/maps", pid), "/dev/"); line && *line;
         line++)
        if (names_node(exam, strchr(*line, '/'), nodes))
            return true;
    return false;
}

struct gpu_user *users_of(struct exam *exam, const struct card *card, bool *sees_all)
{
    struct gpu_user *users = nullptr;
    size_t count = 0;
    struct strlist names = {};

    FOR_EACH (node, drm_nodes_of(exam, card->address))
        strlist_add(&names, node);
    if (card->gpu)
        strlist_adopt(&names, xasprintf("nvidia%u", card->gpu->minor));

    char **nodes = pool_keep_list(&exam->report.pool, &names);
    FOR_EACH (pid, names_in(exam, "/proc")) {
        if (isdigit((unsigned char)*pid) && uses_nodes(exam, pid, nodes)) {
            const char *name = text_of(exam, "/proc/%s/comm", pid);
            *array_append(users, count) = (struct gpu_user){pid, name ? name : "?"};
        }
    }
    *array_append(users, count) = (struct gpu_user){};
    *sees_all = !exam->host.is_real || geteuid() == 0;
    return pool_keep(&exam->report.pool, users);
}
