#include "doctor/distribution.h"

#include "base/alloc.h"
#include "base/text.h"
#include "host/generation.h"

constexpr int USUAL_BRANCH = 580; /* the long-term one that serves Maxwell to Blackwell */

static const struct distribution distributions[] = {
    {"ubuntu", "apt install", "linux-headers-", "nvidia-driver-#-open", "nvidia-driver-#",
     "dkms autoinstall -k", "update-initramfs -u", "/var/lib/shim-signed/mok/MOK.der"},
    {"debian", "apt install", "linux-headers-", "nvidia-driver nvidia-open-kernel-dkms",
     "nvidia-driver nvidia-kernel-dkms", "dkms autoinstall -k", "update-initramfs -u",
     "/var/lib/dkms/mok.pub"},
    {"rhel centos", "dnf install", "kernel-devel-", "nvidia-open", "cuda-drivers",
     "dkms autoinstall -k", "dracut -f", "/var/lib/dkms/mok.pub"},
    {"fedora", "dnf install", "kernel-devel-", "akmod-nvidia xorg-x11-drv-nvidia-cuda",
     "akmod-nvidia-#xx xorg-x11-drv-nvidia-#xx-cuda", "akmods --force --kernels", "dracut -f",
     "/etc/pki/akmods/certs/public_key.der"},
    {"arch", "pacman -S", "linux-headers", "nvidia-open-dkms nvidia-utils", nullptr,
     "dkms autoinstall -k", "mkinitcpio -P", "/var/lib/dkms/mok.pub"},
    {"suse opensuse", "zypper install", "kernel-default-devel", nullptr, nullptr,
     "dkms autoinstall -k", "dracut -f", "/var/lib/dkms/mok.pub"},
};

static const struct distribution other = {.headers = "linux-headers-",
                                          .rebuild_modules = "dkms autoinstall -k",
                                          .certificate = "/var/lib/dkms/mok.pub"};

const struct distribution *distribution_of(struct exam *exam)
{
    char **lines = split(exam, text_of(exam, "/etc/os-release"), "\n");

    FOR_EACH (key, split(exam, "ID= ID_LIKE=", " "))
        FOR_EACH (line, lines)
            FOR_EACH (id, split(exam, after_prefix(line, key), "\"' "))
                for (size_t i = 0; i < LENGTH(distributions); i++)
                    if (is_one_of(id, distributions[i].ids))
                        return &distributions[i];
    return &other;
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

void remedy_driver(struct exam *exam)
{
    unsigned first = 0, last = USUAL_BRANCH, oldest = UINT32_MAX, newest = 0;
    struct buffer packages = {};

    for (const struct card *card = exam->cards; card < exam->cards + exam->card_count; card++) {
        const struct generation *generation = generation_of(card->sm);
        if (!card->sm)
            continue;
        first = generation->first_branch > first ? generation->first_branch : first;
        last = generation->last_branch && generation->last_branch < last ? generation->last_branch
                                                                         : last;
        oldest = card->sm < oldest ? card->sm : oldest;
        newest = card->sm > newest ? card->sm : newest;
    }

    bool is_open = oldest >= FIRST_OPEN_SM;
    if (!is_open && (first > last || newest >= FIRST_OPEN_ONLY_SM)) {
        remedy(&exam->report, "# no driver serves both %s and %s GPUs: move one to another machine",
               generation_of(oldest)->name, generation_of(newest)->name);
        return;
    }

    unsigned branch = first > last ? first : last;
    const char *names =
        is_open ? exam->distribution->open_driver : exam->distribution->closed_driver;
    bool is_debian = equal(exam->distribution->ids, "debian");
    if (!names || (is_debian && (first > 550 || last < 535))) { /* Debian 13 stops at 550 */
        remedy(&exam->report, "# install branch %u of the driver, with the %s module, from NVIDIA",
               branch, is_open ? "open" : "closed");
        return;
    }
    for (; *names; names++)
        buffer_printf(&packages, "%s",
                      *names == '#' ? say(exam, "%u", branch) : say(exam, "%c", *names));
    remedy_headers(exam, exam->kernel);
    remedy_install(exam, pool_keep(&exam->report.pool, buffer_take(&packages)));
    remedy(&exam->report, "sudo reboot");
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
