/* Would modprobe load the module, for this kernel and for the next one to boot? */
#include "doctor/host_rules.h"
#include "doctor/modules.h"
#include "host/generation.h"

#define SECURE_BOOT "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"

static bool is_wanted(const struct exam *exam)
{
    return !exam->is_loaded && !exam->is_wsl && (exam->card_count > 0 || !exam->knows_pci);
}

static bool is_blocking(char **words, const char *module)
{
    const char *value = words[2] ? path_name(words[2]) : nullptr;
    const char *on_debian = after_prefix(words[1], "nvidia-current");

    return (equal(words[1], module) || equal(on_debian, module + strlen("nvidia"))) &&
           ((equal(words[0], "install") && is_one_of(value, "false true")) ||
            (equal(words[0], "alias") && is_one_of(value, "off null")));
}

/* What keeps a module from loading, or null. */
static const char *block_on(struct exam *exam, const char *module)
{
    FOR_EACH (name, split(exam, boot_option(exam, "module_blacklist"), ","))
        if (equal(name, module) || (equal(name, "nvidia_uvm") && equal(module, "nvidia-uvm")))
            return say(exam, "the kernel's command line: module_blacklist=%s", name);
    return modprobe_setting(exam, is_blocking, module);
}

/* "blacklist" stops only the loading at boot, and some packages set it on purpose. */
static const char *soft_block(struct exam *exam)
{
    FOR_EACH (option, split(exam, "modprobe.blacklist rd.driver.blacklist", " "))
        FOR_EACH (name, split(exam, boot_option(exam, option), ","))
            if (equal(name, "nvidia"))
                return say(exam, "the kernel's command line: %s=nvidia", option);
    return modprobe_setting(exam, is_blacklisting, "nvidia");
}

const char *module_block(struct exam *exam, const char **module)
{
    const char *block = block_on(exam, *module = "nvidia");

    if (!block && !exam->is_loaded && exam->module.path)
        block = soft_block(exam);
    return block ? block : block_on(exam, *module = "nvidia-uvm");
}

void module_blocked(struct exam *exam, struct report *report)
{
    const char *module, *block = module_block(exam, &module);

    if (!exam->is_loaded && !is_wanted(exam))
        return;

    bool is_loaded =
        block && equal(module, "nvidia-uvm") ? exists(exam, "/dev/nvidia-uvm") : exam->is_loaded;
    if (block) {
        found(report, is_loaded ? SEVERITY_WARNING : SEVERITY_ERROR,
              "A setting keeps the module %s from loading%s", module,
              is_loaded ? " at the next boot" : "");
        because(report, "%s", block);
        remedy(report, "%s",
               program_path(exam, "prime-select") ? "sudo prime-select on-demand"
                                                  : "# remove that setting");
        remedy_reboot(exam);
        if (*block == '/')
            remedy_by_packages(exam);
    } else if (!exam->is_loaded && number_in(exam, "/proc/sys/kernel/modules_disabled") == 1) {
        found(report, SEVERITY_ERROR,
              "This kernel loads no more modules, and NVIDIA's is not loaded");
        because(report, "/proc/sys/kernel/modules_disabled is 1");
        remedy(report,
               "printf 'nvidia\\nnvidia-uvm\\n' | sudo tee /etc/modules-load.d/nvidia.conf");
        remedy(report, "sudo reboot");
    }
}

static bool lacks_module(struct exam *exam, const char *kernel, const struct module *module)
{
    return kernel && !module->path && exists(exam, "%s", modules_folder(exam));
}

/* The first error in the log of a build that DKMS gave up, or null. */
static const char *build_error(struct exam *exam)
{
    FOR_EACH (package, names_in(exam, "/var/lib/dkms")) {
        FOR_EACH (version, names_in(exam, "/var/lib/dkms/%s",
                                    after_prefix(package, "nvidia") ? package : "nvidia")) {
            const char *path = say(exam, "/var/lib/dkms/%s/%s/build/make.log", package, version);
            char **errors = lines_about(exam, path, "error:|Error |ERROR");
            if (errors && *errors)
                return say(exam, "%s: %s", path, *errors);
        }
    }
    return nullptr;
}

/* "... (x86_64-linux-gnu-gcc-12 (Ubuntu 12.3.0-1ubuntu1~22.04) 12.3.0, GNU ld ..." */
long kernels_gcc(struct exam *exam)
{
    const char *banner = text_of(exam, "/proc/version"),
               *gcc = banner ? strstr(banner, "gcc") : nullptr;
    const char *version = gcc ? strstr(gcc, ") ") : nullptr;

    return version ? strtol(version + 2, nullptr, 10) : 0;
}

void dkms_compiler(struct exam *exam, struct report *report)
{
    const char *error = is_wanted(exam) && lacks_module(exam, exam->kernel, &exam->module)
                            ? build_error(exam)
                            : nullptr;
    long gcc = error ? kernels_gcc(exam) : 0;

    if (!error || !strstr(error, "unrecognized command"))
        return;
    found(report, SEVERITY_ERROR,
          "The module could not be built, since the default compiler is older than the kernel's");
    because(report, "%s", error);
    if (gcc > 0) {
        because(report, "the kernel was built with gcc %ld", gcc);
        remedy_install(exam, say(exam, "gcc-%ld", gcc));
    }
    remedy(report, "sudo CC=%s %s %s", gcc > 0 ? say(exam, "gcc-%ld", gcc) : "NEWER_GCC",
           exam->distribution->rebuild_modules, quoted(report, exam->kernel));
    remedy(report, "sudo modprobe nvidia");
    remedy_by_packages(exam);
}

void no_module_for_kernel(struct exam *exam, struct report *report)
{
    const char *other = nullptr;

    if (!is_wanted(exam) || !lacks_module(exam, exam->kernel, &exam->module) ||
        was_found(report, "dkms-compiler"))
        return;
    FOR_EACH (kernel, names_in(exam, "%s", modules_folder(exam)))
        other = module_find(exam, kernel, "").path ? kernel : other;
    if (!other && !exam->library_version)
        return;

    const char *error = build_error(exam);
    found(report, SEVERITY_ERROR, "NVIDIA's module has not been built for the running kernel, %s",
          exam->kernel);
    if (other)
        because(report, "there is one for %s", other);
    else
        because(report, "the libraries of %s are installed, and no kernel has the module",
                exam->library_version);
    if (!exists(exam, "/lib/modules/%s/build", exam->kernel))
        because(report, "this kernel's headers are not installed");
    if (error) {
        because(report, "%s", error);
        remedy(report, "# if the build fails again, upgrade the driver or boot an older kernel");
    }
    remedy_build(exam, exam->kernel);
    remedy(report, "sudo modprobe nvidia");
    remedy_by_packages(exam);
}

void driver_missing(struct exam *exam, struct report *report)
{
    if (!is_wanted(exam) || exam->module.path || exam->library_version || exam->card_count == 0)
        return;
    found(report, SEVERITY_ERROR, "NVIDIA's driver is not installed");
    because(report, "there is %s, and neither a kernel module nor a libcuda", exam->cards[0].name);
    if (remedy_driver(exam))
        remedy_by_packages(exam);
}

/* Modules that keep to RHEL's stable interface serve other kernels from weak-updates. */
static bool is_for_other_kernel(const struct module *module, const char *kernel)
{
    return module->built_for && !equal(module->built_for, kernel) &&
           !strstr(module->path, "weak-updates");
}

void module_wrong_kernel(struct exam *exam, struct report *report)
{
    if (!is_wanted(exam) || !is_for_other_kernel(&exam->module, exam->kernel))
        return;
    found(report, SEVERITY_ERROR, "NVIDIA's module was built for another kernel");
    because(report, "%s is for %s, and %s is running", exam->module.path, exam->module.built_for,
            exam->kernel);
    remedy(report, "sudo rm %s", quoted(report, exam->module.path));
    remedy_build(exam, exam->kernel);
}

void module_unlisted(struct exam *exam, struct report *report)
{
    if (!is_wanted(exam) || !exam->module.is_unlisted)
        return;
    found(report, SEVERITY_ERROR, "modprobe does not know of NVIDIA's module");
    because(report, "%s is not in modules.dep", exam->module.path);
    remedy(report, "sudo depmod && sudo modprobe nvidia");
    remedy_by_setup(report);
}

/* Before 525 there is one file for all GPUs. Any of them may be compressed. */
static bool has_firmware(struct exam *exam, const char *folders, const char *file)
{
    struct stat st;

    FOR_EACH (folder, split(exam, folders, ":"))
        FOR_EACH (name, names_in(exam, "%s/nvidia/%s", folder, exam->version))
            if ((after_prefix(name, file) || after_prefix(name, "gsp.bin")) &&
                host_stat(&exam->host, say(exam, "%s/nvidia/%s/%s", folder, exam->version, name),
                          &st) &&
                st.st_size > 0)
                return true;
    return false;
}

/* Turing and the A100 share a file, and the later GPUs another. */
static const char *missing_firmware(struct exam *exam, const char *folders)
{
    FOR_EACH_CARD (card) {
        const char *file = card->sm <= 80 ? "gsp_tu10x.bin" : "gsp_ga10x.bin";
        if (card->sm >= FIRST_OPEN_SM && card->sm <= 90 && !has_firmware(exam, folders, file))
            return file;
    }
    return has_firmware(exam, folders, "gsp") ? nullptr : "gsp*.bin";
}

void firmware_missing(struct exam *exam, struct report *report)
{
    const char *own = text_of(exam, "/sys/module/firmware_class/parameters/path");
    const char *folders =
        say(exam,
            "/lib/firmware:/usr/lib/firmware:/lib/firmware/updates:/lib/firmware/%1$s:"
            "/lib/firmware/updates/%1$s:%2$s:%3$s/firmware",
            exam->kernel ? exam->kernel : "", own ? own : "",
            exam->driver.prefix ? exam->driver.prefix : "");

    if (!equal(exam->flavour, "open") || !equal(exam->version, exam->library_version) ||
        exam->is_container ||
        (!exists(exam, "/lib/firmware") && !exists(exam, "/usr/lib/firmware")))
        return;

    const char *file = missing_firmware(exam, folders);
    if (!file)
        return;
    found(report, SEVERITY_ERROR, "The firmware that the open module starts a GPU with is missing");
    because(report, "/lib/firmware/nvidia/%s/%s is absent or empty", exam->version, file);
    remedy(report, "# install the driver's firmware package, at version %s", exam->version);
}

const char *signing_rule(struct exam *exam)
{
    AUTO(buffer) variable = {};
    const char *lockdown = text_of(exam, "/sys/kernel/security/lockdown");

    if (host_read(&exam->host, SECURE_BOOT, &variable) && variable.size &&
        variable.data[variable.size - 1] == 1)
        return "Secure Boot is on";
    if (equal(text_of(exam, "/sys/module/module/parameters/sig_enforce"), "Y"))
        return "module.sig_enforce is on";
    return lockdown && !strstr(lockdown, "[none]") ? "the kernel is locked down" : nullptr;
}

void secure_boot(struct exam *exam, struct report *report)
{
    const char *sign = is_wanted(exam) && (exam->module.path || exam->library_version)
                           ? signing_rule(exam)
                           : nullptr;

    if (!sign)
        return;
    found(report, SEVERITY_ERROR,
          "The kernel takes only signed modules, and has not taken NVIDIA's");
    because(report, "%s, and the module is installed but not loaded", sign);
    because_of_log(exam, "rejected");
    remedy(report, "sudo mokutil --import %s", exam->distribution->certificate);
    remedy(report, "# reboot, and at the console choose 'Enroll MOK'");
    remedy_by_packages(exam);
}

void module_not_loaded(struct exam *exam, struct report *report)
{
    if (!is_wanted(exam) || (!exam->module.path && !exam->library_version) ||
        !exists(exam, "/proc"))
        return;
    found(report, SEVERITY_ERROR, "NVIDIA's kernel module is installed, but not loaded");
    because(report, NVIDIA_PROC " is absent");
    because_of_log(exam, "");
    remedy(report, "sudo modprobe nvidia && sudo nvidia-smi");
    remedy_by_setup(report);
}

void uvm_module_missing(struct exam *exam, struct report *report)
{
    if (!exam->module.path || exists(exam, "/dev/nvidia-uvm") ||
        host_major_of(&exam->host, "nvidia-uvm") >= 0 ||
        module_find(exam, exam->kernel, "-uvm").path)
        return;
    found(report, SEVERITY_ERROR, "The module nvidia-uvm, which CUDA needs, is not installed");
    because(report, "there is %s, and no nvidia-uvm for that kernel", exam->module.path);
    remedy_driver(exam);
}

static bool suits_cards(const struct exam *exam, const struct module *module)
{
    bool is_open = module->licence && strstr(module->licence, "MIT");

    FOR_EACH_CARD (card)
        if (module->licence && card->gpu && card->sm &&
            (is_open ? card->sm < FIRST_OPEN_SM : card->sm >= FIRST_OPEN_ONLY_SM))
            return false;
    return true;
}

/* What is wrong with a kernel's modules, or null. */
static const char *flaw_of(struct exam *exam, const char *kernel, const struct module *module)
{
    if (!module->path)
        return say(exam, "%s/%s has no nvidia module", modules_folder(exam), kernel);
    if (module->is_unlisted)
        return say(exam, "%s is not in modules.dep", module->path);
    if (is_for_other_kernel(module, kernel))
        return say(exam, "%s was built for %s", module->path, module->built_for);
    if (module->version && equal(exam->version, exam->library_version) &&
        !equal(module->version, exam->version))
        return say(exam, "%s is %s, and the libraries are %s", module->path, module->version,
                   exam->version);
    if (!suits_cards(exam, module) && !was_found(&exam->report, "needs-open-module"))
        return say(exam, "%s has the licence %s, and a GPU needs the other kind of module",
                   module->path, module->licence);
    if (!module_find(exam, kernel, "-uvm").path && !was_found(&exam->report, "uvm-module-missing"))
        return say(exam, "there is %s, and no nvidia-uvm", module->path);
    return nullptr;
}

static bool is_passed_through(char **words, const char *id)
{
    return equal(words[0], "options") && is_one_of(words[1], "vfio-pci pci-stub") &&
           line_with(words, id);
}

static void check_next_owner(struct exam *exam, struct report *report)
{
    const char *setting = nullptr;

    FOR_EACH_CARD (card) {
        const char *id = say(exam, "10de:%04llx", number_in(exam, PCI "/%s/device", card->address));
        setting = !setting && card->gpu ? modprobe_setting(exam, is_passed_through, id) : setting;
    }
    if (!setting)
        return;
    found(report, SEVERITY_WARNING, "After the next boot, a GPU may go to virtual machines");
    because(report, "%s", setting);
    remedy(report, "# unless that is meant, remove that line");
}

/* A driver that no kernel has on the disk is loaded by other means, as on GKE. */
void next_boot(struct exam *exam, struct report *report)
{
    const char *kernel = exam->next_kernel;
    struct module next =
        exam->is_loaded && kernel ? module_find(exam, kernel, "") : (struct module){};
    bool is_managed = exam->module.path || line_with(names_in(exam, "/var/lib/dkms"), "nvidia");

    check_next_owner(exam, report);
    if (!exam->is_loaded || !kernel || (!is_managed && !next.path))
        return;
    module_read_info(exam, &next, kernel, false);

    const char *flaw = flaw_of(exam, kernel, &next);
    if (!flaw)
        return;
    found(report, SEVERITY_WARNING, "The GPU will not work after the next boot, into %s", kernel);
    because(report, "%s", flaw);
    if (next.is_unlisted)
        remedy(report, "sudo depmod %s", quoted(report, kernel));
    else if (!suits_cards(exam, &next))
        remedy_driver(exam);
    else
        remedy_build(exam, kernel);
    if (!next.path)
        remedy_by_packages(exam);
}
