/* What the kernel knows of a card's outputs. Without modesetting, it knows of none. */
#pragma once

#include "doctor/host_rules.h"

/* The names of a card's nodes in /dev/dri. */
char **drm_nodes_of(struct exam *exam, const char *address);
/* Its node for modesetting, such as "card1", or null. */
const char *screen_node(struct exam *exam, const char *address);
/* The path of each output's file "status". */
char **outputs_of(struct exam *exam, const struct card *card);
bool has_screen(struct exam *exam, const struct card *card);
