#include "doctor/exam.h"

#include <sys/klog.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "doctor/distribution.h"
#include "doctor/live.h"
#include "doctor/modules.h"
#include "host/generation.h"

constexpr int NVIDIA = 0x10de;
constexpr int DISPLAY_CLASS = 0x03;
constexpr int SWITCH_CLASS = 0x0680;
constexpr int FIRST_SWITCH = 0x1ac0; /* nForce chipsets have that class too */
constexpr int READ_ALL_LOG = 3;
constexpr int LOG_SIZE = 10;

static void read_kernel_log(struct exam *exam)
{
    int size = exam->host.is_real ? klogctl(LOG_SIZE, nullptr, 0) : 0;
    struct strlist lines = {};
    AUTO(buffer) text = {};

    if (size < 0)
        strlist_add(&exam->unread, "the kernel's log");
    if (size > 0 && (size = klogctl(READ_ALL_LOG, buffer_reserve(&text, (size_t)size), size)) >= 0)
        text.data[text.size = (size_t)size] = '\0';
    FOR_EACH (path,
              split(exam,
                    exam->host.is_real ? nullptr : "/dev/kmsg /var/log/dmesg /var/log/kern.log",
                    " "))
        if (text.size == 0)
            read_private(exam, path, &text);
    for (char *rest = text.size ? text.data : nullptr, *line; rest && (line = next_line(&rest));) {
        const char *start = strstr(line, "NVRM");
        if (start || (start = strstr(line, "nvidia")) || (start = strstr(line, "Loading of ")))
            strlist_add(&lines, start);
    }

    autofree char *kept = strlist_join(&lines, "\n");
    host_record(&exam->host, "/dev/kmsg", kept, strlen(kept));
    exam->kernel_log = pool_keep_list(&exam->report.pool, &lines);
}

/* It may name a disk's key or a machine's password, so a bundle gets only the options about us. */
static void read_command_line(struct exam *exam)
{
    struct strlist words = {};
    AUTO(buffer) text = {};

    FOR_EACH (word,
              split(exam, read_private(exam, "/proc/cmdline", &text) ? text.data : nullptr, " \n"))
        FOR_EACH (start, split(exam, "module modprobe. rd.driver nvidia nouveau vfio pci", " "))
            if (after_prefix(word, start))
                strlist_add(&words, word);

    autofree char *kept = strlist_join(&words, " ");
    host_record(&exam->host, "/proc/cmdline", kept, strlen(kept));
    exam->command_line = pool_keep_list(&exam->report.pool, &words);
}

/* Boot loaders take the newest. Where /boot cannot be seen, the modules tell what is installed. */
static const char *find_next_kernel(struct exam *exam)
{
    const char *newest = nullptr, *modules = modules_folder(exam);

    FOR_EACH (name, names_in(exam, "/boot")) {
        const char *release = after_prefix(name, "vmlinuz-");
        if (release && exists(exam, "%s/%s", modules, release) &&
            (!newest || strverscmp(release, newest) > 0))
            newest = release;
    }
    FOR_EACH (release, newest ? split(exam, nullptr, "") : names_in(exam, "%s", modules))
        if (exists(exam, "%s/%s/kernel", modules, release) &&
            (!newest || strverscmp(release, newest) > 0))
            newest = release;
    return newest;
}

static void read_system(struct exam *exam)
{
    char **version = split(exam, text_of(exam, "/proc/version"), " ");

    exam->distribution = distribution_of(exam);
    exam->kernel = text_of(exam, "/proc/sys/kernel/osrelease");
    if (!exam->kernel && version[0] && version[1])
        exam->kernel = version[2];
    exam->next_kernel = find_next_kernel(exam);
    exam->is_wsl = exists(exam, "/dev/dxg") || (exam->kernel && strstr(exam->kernel, "microsoft"));
    exam->is_container = exists(exam, "/.dockerenv") || exists(exam, "/run/.containerenv");
    read_command_line(exam);
    read_kernel_log(exam);
}

static void add_card(struct exam *exam, const char *address)
{
    struct card *card = array_append(exam->cards, exam->card_count);
    const char *link = link_text(exam, PCI "/%s/driver", address);
    long long id = number_in(exam, PCI "/%s/device", address);
    const char *information =
        exam->is_stuck ? nullptr : text_of(exam, NVIDIA_PROC "/gpus/%s/information", address);
    autofree char *excluded = field_of(information, "GPU Excluded");

    *card = (struct card){address, .sm = sm_of_device((unsigned)id)};
    card->holder = link ? path_name(link) : "";
    card->is_asleep = equal(text_of(exam, PCI "/%s/power/runtime_status", address), "suspended");
    card->is_excluded = equal(excluded, "Yes");
    for (size_t i = 0; i < exam->gpus.count; i++)
        if (equal(exam->gpus.items[i].address, address))
            card->gpu = &exam->gpus.items[i];
    card->name = card->gpu  ? say(exam, "the %s at %s", card->gpu->model, address)
                 : card->sm ? say(exam, "the %s GPU at %s", generation_of(card->sm)->name, address)
                            : say(exam, "the GPU at %s", address);
}

static void read_bus(struct exam *exam)
{
    exam->knows_pci = exists(exam, PCI);
    FOR_EACH (address, names_in(exam, PCI)) {
        long long class = number_in(exam, PCI "/%s/vendor", address) == NVIDIA
                              ? number_in(exam, PCI "/%s/class", address)
                              : 0;
        exam->switch_count += class >> 8 == SWITCH_CLASS &&
                              number_in(exam, PCI "/%s/device", address) >= FIRST_SWITCH;
        /* A virtual function is a slice of a card, for a virtual machine. */
        if (class >> 16 == DISPLAY_CLASS && !link_text(exam, PCI "/%s/physfn", address))
            add_card(exam, address);
    }
}

static void read_driver(struct exam *exam)
{
    const char *banner = exam->is_stuck ? nullptr : text_of(exam, NVIDIA_PROC "/version");
    const char *loaded = *exam->gpus.driver_version ? exam->gpus.driver_version : nullptr;
    struct error ignored;

    exam->is_loaded = loaded || exam->is_stuck;
    if (!loaded || driver_find(&exam->host, loaded, &exam->driver, &ignored) < 0) {
        driver_clear(&exam->driver);
        exam->library_version =
            pool_keep(&exam->report.pool, driver_installed_version(&exam->host));
        driver_find(&exam->host, exam->library_version ? exam->library_version : "", &exam->driver,
                    &ignored);
    } else {
        exam->library_version = loaded;
    }
    if (exam->kernel) {
        exam->module = module_find(exam, exam->kernel, "");
        module_read_info(exam, &exam->module, exam->kernel, !equal(loaded, exam->library_version));
    }
    exam->version = loaded ? loaded : exam->module.version;
    if (banner)
        exam->flavour = strstr(banner, "Open Kernel Module") ? "open" : "closed";
    else if (exam->module.licence)
        exam->flavour = strstr(exam->module.licence, "MIT") ? "open" : "closed";
}

int exam_begin(struct exam *exam, const char *sysroot, bool records, struct error *err)
{
    AUTO(buffer) recorded = {};

    if (host_open(&exam->host, sysroot, err) < 0)
        return -1;
    if (sysroot && host_read(&exam->host, LIVE_FACTS, &recorded)) {
        if (!(exam->live = json_parse(recorded.data, recorded.size, LIVE_FACTS, err)))
            return -1;
        if (!json_object_is_type(exam->live, json_type_object))
            return fail(err, EINVAL, LIVE_FACTS " is not a JSON object");
        json_get_strings(exam->live, "unread", &exam->unread);
    } else {
        exam->live = json_object_new_object();
    }
    exam->scratch = json_object_new_object();
    exam->host.record = records ? json_object_new_object() : nullptr;
    if (!(exam->is_stuck = live_is_stuck(exam)))
        gpu_list_read(&exam->host, &exam->gpus);
    read_system(exam);
    read_bus(exam);
    read_driver(exam);
    return 0;
}

void exam_clear(struct exam *exam)
{
    driver_clear(&exam->driver);
    gpu_list_clear(&exam->gpus);
    free(exam->cards);
    strlist_clear(&exam->unread);
    json_object_put(exam->live);
    json_object_put(exam->pids);
    json_object_put(exam->scratch);
    json_object_put(exam->host.record);
    host_clear(&exam->host);
    report_clear(&exam->report);
}
