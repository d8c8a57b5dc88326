/* Steps for apt and dnf. A list of packages has spaces between them. */
#pragma once

#include "setup/plan.h"

bool uses_apt(const struct plan *plan);
/* What dpkg has now, by name: {"source", "maintainer", "is_whole"}. The plan keeps it. */
json_object *dpkg_packages(struct plan *plan);
/* The rest of the name of one of those that starts so, or null. */
const char *dpkg_name_after(struct plan *plan, const char *start);

/* Installs those that the host lacks. */
struct step *plan_install(struct plan *plan, const char *packages);
/* Installs all of them, also if they are there. With `extras`, what they recommend comes too. */
struct step *plan_install_all(struct plan *plan, const char *packages, bool extras);
/* Fetches them and what they need, and installs nothing. */
struct step *plan_download(struct plan *plan, const char *packages);
/* Installs one package from a file or an address. */
void plan_install_from(struct plan *plan, const char *name, const char *place);
void plan_remove(struct plan *plan, const char *packages);

/* For an undo. `guard` is as in a step. */
void plan_retraction(struct plan *plan,
                     int (*guard)(struct plan *, const struct step *, struct error *));
void plan_reinstall(struct plan *plan);
