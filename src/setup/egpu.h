/* GPUs outside the machine's case. */
#pragma once

#include "setup/plan.h"

#define EGPU_SETTINGS "/etc/gpubox/egpu.json"
/* What a boot has chosen lies here, and so is gone at the next. */
#define DISPLAY_CHOICE "/run/gpubox/egpu-xorg.conf"
/* For Xorg: the bus, the domain, the device and the function. */
#define BUS_ID "PCI:%lu@%lu:%lu:%lu"

/* A device on Thunderbolt or USB4. Nothing in sysfs says whether it holds a GPU. */
struct enclosure {
    const char *id;                    /* "0-1"; null at the end of a list */
    const char *name, *uuid, *level;   /* the last is its port's security level; "" if unknown */
    bool is_authorized, is_remembered; /* the second, by bolt */
    bool has_dma_protection, can_withdraw;
    double gigabits; /* a second, in each direction; 0 if unknown */
};

struct enclosure *enclosures_of(struct exam *exam);
/* `name` is an id, a UUID or a name. With `once`, bolt does not remember it. */
void plan_authorization(struct plan *plan, const char *name, bool once);

struct gpu_user {
    const char *pid, *name; /* null at the end of a list */
};

/* The processes that have a card's nodes open or mapped. Only root sees them all. */
struct gpu_user *users_of(struct exam *exam, const struct card *card, bool *sees_all);

/* The card at `address`, or else the only external one. Null if there is none, which is a refusal
 * if it `must_be`. */
const struct card *choose_card(struct plan *plan, const char *address, bool must_be);
/* The entries of an Xorg file, and of the settings, that tell a card. */
const char *bus_id_of(struct exam *exam, const struct card *card);
const char *pci_ids_of(struct exam *exam, const struct card *card);
bool xorg_lacks_driver(struct exam *exam);

void plan_enable(struct plan *plan, const char *address, bool display);
void plan_eject(struct plan *plan, const char *address);

/* The settings that `enable` wrote, or null. The plan keeps them. */
json_object *egpu_settings(struct plan *plan);
/* The card that they name, if it is there; or null. */
const struct card *find_display_card(struct plan *plan, json_object *settings);
/* Has the kernel look for screens on the card. It is done at once, and is no part of the plan. */
void seek_screens(struct plan *plan, const struct card *card);
/* Gives the display to a card for this boot. Returns why not, or null. */
const char *plan_display(struct plan *plan, const struct card *card);
/* Takes that back. */
void plan_no_display(struct plan *plan);
