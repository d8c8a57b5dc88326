/* The driver's kernel modules on the disk, and what modprobe has been told about them. */
#pragma once

#include "doctor/exam.h"

/* The lines of modules.dep that go into a bundle. */
#define MODULES_OF_INTEREST "nvidia|/overlay.ko"

/* Where a kernel's modules lie. */
const char *modules_folder(struct exam *exam);
/* `part` is "" for the main module, or "-uvm". Debian's nvidia-current counts as nvidia. */
struct module module_find(struct exam *exam, const char *kernel, const char *part);
/* Fills in the version, the licence and the kernel. Unpacking a compressed module takes up to a
 * second, so unless `thorough`, only DKMS is asked about a large one. */
void module_read_info(struct exam *exam, struct module *module, const char *kernel, bool thorough);

/* Calls back with each line of modprobe's settings, in words, until that returns true. Returns
 * "FILE: LINE" of that line, or null. */
const char *modprobe_setting(struct exam *exam, bool (*fits)(char **words, const char *module),
                             const char *module);
/* One such test. */
bool is_blacklisting(char **words, const char *module);
