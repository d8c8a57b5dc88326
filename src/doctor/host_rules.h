/* The rules about a host. Each file rules_*.c has those of one layer, or of one subject in it. */
#pragma once

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "doctor/distribution.h"
#include "doctor/live.h"

#define CAUSE(id, function)
#define SYMPTOM CAUSE
#define LAYER(name, title) name,
enum host_layer {
#include "doctor/host_rules.def"
    LAYER_COUNT
};
#undef LAYER
#undef CAUSE

#define LAYER(name, title)
#define CAUSE(id, function) void function(struct exam *exam, struct report *report);
#include "doctor/host_rules.def"
#undef LAYER
#undef CAUSE
#undef SYMPTOM

#define FOR_EACH_CARD(name)                                                                        \
    for (const struct card *(name) = exam->cards;                                                  \
         (size_t)((name) - exam->cards) < exam->card_count; (name)++)

/* Tries the rules of the layers up to `last`. */
void examine_host(struct exam *exam, enum host_layer last);
const char *layer_title(enum host_layer layer);
/* The layer's version or state, in a few words. */
const char *layer_state(struct exam *exam, enum host_layer layer);

/* Whether a rule that came earlier has found something. */
bool was_found(const struct report *report, const char *id);
/* The same, but a symptom that an error has hidden is tried now. */
bool would_find(struct exam *exam, const char *id);
/* Adds the last line of the kernel's log that holds `text`, if there is one, as evidence. */
void because_of_log(struct exam *exam, const char *text);
/* The module of the free driver that holds a card, or null. */
const char *free_driver_of(const struct card *card);
/* modprobe's setting, as "FILE: LINE", that gives NVIDIA's cards to another driver; or null. */
const char *claim_of(struct exam *exam, const char *driver);
/* What keeps `*module` from loading, in the same form if it is in a file; or null. */
const char *module_block(struct exam *exam, const char **module);
/* Why the kernel takes only signed modules, or null. */
const char *signing_rule(struct exam *exam);
/* The major version of the compiler that built the running kernel, or 0. */
long kernels_gcc(struct exam *exam);
/* Each "kernel/NAME=VALUE" that would lift a ban on user namespaces. */
char **namespace_settings_wanted(struct exam *exam);
/* Whether AppArmor keeps this gpubox from user namespaces. */
bool apparmor_blocks(struct exam *exam);
#define INFINIBAND "/sys/class/infiniband"
/* The names there of the adapters that carry RDMA between machines. */
char **rdma_adapters(struct exam *exam);
/* The options of the mount that holds `path`, and its type; null if unknown. */
const char *mount_of(struct exam *exam, const char *path, const char **type);
