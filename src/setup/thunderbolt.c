/* As Documentation/ABI/testing/sysfs-bus-thunderbolt in Linux has it. */
#include <strings.h>

#include "base/file.h"
#include "doctor/route.h"
#include "setup/egpu.h"

constexpr int KEY_DIGITS = 64;

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static struct enclosure read_enclosure(struct exam *exam, const char *id)
{
    const char *domain = say(exam, THUNDERBOLT "/domain%ld", strtol(id, nullptr, 10));
    const char *vendor = or_empty(text_of(exam, THUNDERBOLT "/%s/vendor_name", id));
    const char *model = or_empty(text_of(exam, THUNDERBOLT "/%s/device_name", id));
    const char *uuid = or_empty(text_of(exam, THUNDERBOLT "/%s/unique_id", id));
    long long lanes = number_in(exam, THUNDERBOLT "/%s/rx_lanes", id);

    /* The name and the UUID are the device's own word. */
    char *name = trim(say(exam, "%s %s", vendor, model));
    for (char *next = name; (next = strpbrk(next, "\t\n"));)
        *next = ' ';
    if (uuid[strspn(uuid, "0123456789abcdefABCDEF-")])
        uuid = "";
    return (struct enclosure){
        id,
        *model ? name : id,
        uuid,
        or_empty(text_of(exam, "%s/security", domain)),
        .is_authorized = number_in(exam, THUNDERBOLT "/%s/authorized", id) > 0,
        .is_remembered = *uuid && exists(exam, "/var/lib/boltd/devices/%s", uuid),
        .has_dma_protection = number_in(exam, "%s/iommu_dma_protection", domain) == 1,
        .can_withdraw = number_in(exam, "%s/deauthorization", domain) == 1,
        .gigabits = strtod(or_empty(text_of(exam, THUNDERBOLT "/%s/rx_speed", id)), nullptr) *
                    (double)(lanes > 0 ? lanes : 1),
    };
}

/* Route 0 is the host's own controller. Domains, retimers and other hosts have no approval. */
struct enclosure *enclosures_of(struct exam *exam)
{
    struct enclosure *list = nullptr;
    size_t count = 0;

    FOR_EACH (id, names_in(exam, THUNDERBOLT))
        if (!ends_with(id, "-0") && exists(exam, THUNDERBOLT "/%s/authorized", id))
            *array_append(list, count) = read_enclosure(exam, id);
    *array_append(list, count) = (struct enclosure){};
    return pool_keep(&exam->report.pool, list);
}

static bool is_called(struct exam *exam, const struct enclosure *device, const char *name)
{
    return *name && (equal(device->id, name) || strcasecmp(device->uuid, name) == 0 ||
                     strcasecmp(device->name, name) == 0 ||
                     strcasecmp(or_empty(text_of(exam, THUNDERBOLT "/%s/device_name", device->id)),
                                name) == 0);
}

static const struct enclosure *find_enclosure(struct plan *plan, const char *name)
{
    const struct enclosure *found = nullptr;

    for (const struct enclosure *device = enclosures_of(&plan->exam); device->id; device++) {
        if (!is_called(&plan->exam, device, name))
            continue;
        if (found)
            plan_refuse(plan, "both %s and %s are called '%s'; name one by that id", found->id,
                        device->id, name);
        found = device;
    }
    if (!found)
        plan_refuse(plan,
                    "no Thunderbolt device is called '%s'; 'gpubox egpu status' lists them, and "
                    "each is approved by its own name",
                    name);
    return plan->obstacle ? nullptr : found;
}

/* The device is given a key the first time, and must prove that it has it from then on. The key is
 * kept only once the device has taken it. */
static void plan_challenge(struct plan *plan, const struct enclosure *device)
{
    struct exam *exam = &plan->exam;
    const char *path = say(exam, STATE_FOLDER "/thunderbolt/%s", device->uuid);
    const char *kept = text_of(exam, "%s", path);
    char fresh[KEY_DIGITS + 1];

    random_hex(fresh, KEY_DIGITS);

    const char *key = kept ? kept : say(exam, "%s", fresh);
    plan_sysfs(plan, say(exam, THUNDERBOLT "/%s/key", device->id), key)->is_secret = true;
    plan_sysfs(plan, say(exam, THUNDERBOLT "/%s/authorized", device->id), kept ? "2" : "1")
        ->advice =
        kept ? say(exam, "it may not be the device that was approved before; if it is, remove %s",
                   path)
             : nullptr;
    if (kept)
        return;

    struct step *step = plan_file(plan, path, key);
    step->is_secret = true;
    if (step->after)
        json_set_int(step->after, "mode", 0600);
}

void plan_authorization(struct plan *plan, const char *name, bool once)
{
    struct exam *exam = &plan->exam;
    const struct enclosure *device = find_enclosure(plan, name);

    if (!device)
        return;
    if (is_one_of(device->level, LEVELS_WITHOUT_PCIE)) {
        plan_refuse(plan,
                    "the security level is %s, which allows no PCIe and so no GPU; choose user "
                    "authorisation in the BIOS",
                    device->level);
        return;
    }

    bool has_bolt = program_path(exam, "boltctl") && *device->uuid;
    plan_about(plan, "authorize", "Approve %s", device->name);
    if (has_bolt && !once && !device->is_remembered)
        plan_command(plan, "boltctl enroll --policy auto %s", device->uuid);
    else if (device->is_authorized)
        return;
    else if (has_bolt)
        plan_command(plan, "boltctl authorize %s", device->uuid);
    else if (equal(device->level, "secure") && *device->uuid &&
             exists(exam, THUNDERBOLT "/%s/key", device->id))
        plan_challenge(plan, device);
    else
        plan_sysfs(plan, say(exam, THUNDERBOLT "/%s/authorized", device->id), "1");
    if (!device->has_dma_protection)
        plan_note(plan, "No IOMMU guards this port, so %s can read all of the machine's memory.",
                  device->name);
    if (!has_bolt && !once)
        plan_note(plan, "The approval ends when it is unplugged, or at a reboot. The package bolt "
                        "would remember it.");
}
