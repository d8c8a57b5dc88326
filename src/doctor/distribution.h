/* The commands that mend a host, on its own distribution. */
#pragma once

#include "doctor/exam.h"

/* Those whose packages `gpubox setup` knows. */
enum family {
    OTHER_FAMILY,
    DEBIAN,
    UBUNTU,
    FEDORA,
    RHEL
};

struct distribution {
    const char *ids; /* of os-release */
    const char *install;
    const char *headers; /* the package; the kernel's release follows if it ends in '-' */
    const char *open_driver, *closed_driver; /* packages; a '#' stands for the branch */
    const char *rebuild_modules, *rebuild_initramfs;
    const char *certificate; /* that its module builds are signed with */
    enum family family;
};

/* The words of a value in /etc/os-release. */
char **os_release(struct exam *exam, const char *key);
const struct distribution *distribution_of(struct exam *exam);

/* As remedy_by_setup(), for a mending that takes this distribution's packages or commands. */
void remedy_by_packages(struct exam *exam);
void remedy_install(struct exam *exam, const char *packages);
/* Installs the branch and the flavour that suit all the cards. False if none does. */
bool remedy_driver(struct exam *exam);
/* Builds the module for a kernel. */
void remedy_build(struct exam *exam, const char *kernel);
void remedy_reboot(struct exam *exam);
