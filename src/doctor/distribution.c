#include "doctor/distribution.h"

#include "base/alloc.h"
#include "base/text.h"
#include "host/generation.h"

static const struct distribution distributions[] = {
    {"ubuntu", "apt install", "linux-headers-", "nvidia-driver-#-open", "nvidia-driver-#",
     "dkms autoinstall -k", "update-initramfs -u", "/var/lib/shim-signed/mok/MOK.der", UBUNTU},
    {"debian", "apt install", "linux-headers-", "nvidia-driver nvidia-open-kernel-dkms",
     "nvidia-driver nvidia-kernel-dkms", "dkms autoinstall -k", "update-initramfs -u",
     "/var/lib/dkms/mok.pub", DEBIAN},
    {"rhel centos ol", "dnf install", "kernel-devel-", "nvidia-open", "cuda-drivers",
     "dkms autoinstall -k", "dracut -f", "/var/lib/dkms/mok.pub", RHEL},
    {"fedora", "dnf install", "kernel-devel-", "akmod-nvidia xorg-x11-drv-nvidia-cuda",
     "akmod-nvidia-#xx xorg-x11-drv-nvidia-#xx-cuda", "akmods --force --kernels", "dracut -f",
     "/etc/pki/akmods/certs/public_key.der", FEDORA},
    {"arch", "pacman -S", "linux-headers", "nvidia-open-dkms nvidia-utils", nullptr,
     "dkms autoinstall -k", "mkinitcpio -P", "/var/lib/dkms/mok.pub"},
    {"suse opensuse", "zypper install", "kernel-default-devel", nullptr, nullptr,
     "dkms autoinstall -k", "dracut -f", "/var/lib/dkms/mok.pub"},
};

static const struct distribution other = {.headers = "linux-headers-",
                                          .rebuild_modules = "dkms autoinstall -k",
                                          .certificate = "/var/lib/dkms/mok.pub"};

char **os_release(struct exam *exam, const char *key)
{
    const char *value = nullptr;

    FOR_EACH (line, split(exam, text_of(exam, "/etc/os-release"), "\n"))
        if (after_prefix(line, say(exam, "%s=", key)))
            value = line + strlen(key) + 1;
    return split(exam, value, "\"' ");
}

const struct distribution *distribution_of(struct exam *exam)
{
    FOR_EACH (key, split(exam, "ID ID_LIKE", " "))
        FOR_EACH (id, os_release(exam, key))
            for (size_t i = 0; i < LENGTH(distributions); i++)
                if (is_one_of(id, distributions[i].ids))
                    return &distributions[i];
    return &other;
}

void remedy_by_packages(struct exam *exam)
{
    if (exam->distribution->family != OTHER_FAMILY)
        remedy_by_setup(&exam->report);
}

void remedy_install(struct exam *exam, const char *packages)
{
    if (exam->distribution->install)
        remedy(&exam->report, "sudo %s %s", exam->distribution->install, packages);
    else
        remedy(&exam->report, "# install %s", packages);
}

static void remedy_headers(struct exam *exam, const char *kernel)
{
    const char *package = exam->distribution->headers;

    remedy_install(exam, say(exam, "%s%s", package,
                             !ends_with(package, "-") ? ""
                             : kernel                 ? quoted(&exam->report, kernel)
                                                      : "$(uname -r)"));
}

bool remedy_driver(struct exam *exam)
{
    struct driver_need need = {};
    struct buffer packages = {};

    for (size_t i = 0; i < exam->card_count; i++)
        driver_need_add(&need, exam->cards[i].sm);
    if (!driver_need_can_be_met(&need)) {
        remedy(&exam->report, "# no driver serves both %s and %s GPUs: move one to another machine",
               generation_of(need.oldest_sm)->name, generation_of(need.newest_sm)->name);
        return false;
    }

    bool is_open = driver_need_allows_open(&need);
    unsigned first = need.first_branch, last = need.last_branch ? need.last_branch : USUAL_BRANCH;
    unsigned branch = first > last ? first : last;
    const char *names =
        is_open ? exam->distribution->open_driver : exam->distribution->closed_driver;
    bool is_debian = exam->distribution->family == DEBIAN;
    if (!names || (is_debian && (first > 550 || last < 535))) { /* Debian 13 stops at 550 */
        remedy(&exam->report, "# install branch %u of the driver, with the %s module, from NVIDIA",
               branch, is_open ? "open" : "closed");
        return true;
    }
    for (; *names; names++)
        buffer_printf(&packages, "%s",
                      *names == '#' ? say(exam, "%u", branch) : say(exam, "%c", *names));
    remedy_headers(exam, exam->kernel);
    remedy_install(exam, pool_keep(&exam->report.pool, buffer_take(&packages)));
    remedy(&exam->report, "sudo reboot");
    return true;
}

void remedy_build(struct exam *exam, const char *kernel)
{
    if (!exists(exam, "/lib/modules/%s/build", kernel))
        remedy_headers(exam, kernel);
    remedy(&exam->report, "sudo %s %s", exam->distribution->rebuild_modules,
           quoted(&exam->report, kernel));
}

void remedy_reboot(struct exam *exam)
{
    if (exam->distribution->rebuild_initramfs)
        remedy(&exam->report, "sudo %s", exam->distribution->rebuild_initramfs);
    else
        remedy(&exam->report, "# rebuild the initramfs");
    remedy(&exam->report, "sudo reboot");
}
