/* The commands that mend a host, on its own distribution. */
#pragma once

#include "doctor/exam.h"

struct distribution {
    const char *ids; /* of os-release */
    const char *install;
    const char *headers; /* the package; the kernel's release follows if it ends in '-' */
    const char *open_driver, *closed_driver; /* packages; a '#' stands for the branch */
    const char *rebuild_modules, *rebuild_initramfs;
    const char *certificate; /* that its module builds are signed with */
};

const struct distribution *distribution_of(struct exam *exam);

void remedy_install(struct exam *exam, const char *packages);
/* Installs the branch and the flavour that suit all the cards. */
void remedy_driver(struct exam *exam);
/* Builds the module for a kernel. */
void remedy_build(struct exam *exam, const char *kernel);
void remedy_reboot(struct exam *exam);
