/* What a container asks for: --gpus, and NVIDIA_DRIVER_CAPABILITIES. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"

enum capability {
    CAPABILITY_COMPUTE = 1 << 0,
    CAPABILITY_UTILITY = 1 << 1,
    CAPABILITY_VIDEO = 1 << 2,
    CAPABILITY_GRAPHICS = 1 << 3,
    CAPABILITY_DISPLAY = 1 << 4,
    CAPABILITY_NGX = 1 << 5,
    EVERY_CAPABILITY = 2 * CAPABILITY_NGX - 1
};

struct gpu_wish {
    enum {
        WISH_DEFAULT, /* all there are, which may be none */
        WISH_NONE,
        WISH_ALL,
        WISH_COUNT,
        WISH_FREE, /* with a count too */
        WISH_DEVICES
    } kind;
    size_t count;
    struct strlist devices;
    unsigned capabilities;
    const char *assigned; /* a scheduler's list, beyond which nothing is chosen; or null */
    bool heeds_claims;    /* the caller takes the count itself, from all that may be chosen */
};

/* `gpus` is the option's value, or null. */
int gpu_wish_parse(const char *gpus, const struct strlist *env, struct gpu_wish *wish,
                   struct error *err);
void gpu_wish_clear(struct gpu_wish *wish);

/* Adds those of a list with commas. */
int capabilities_add(const char *list, unsigned *capabilities, struct error *err);
/* What NVIDIA_DRIVER_CAPABILITIES asks for. Naming one that is not `supported` is an error. */
int capabilities_of_image(const struct strlist *env, unsigned supported, unsigned *capabilities,
                          struct error *err);

/* One from before NVIDIA_REQUIRE_CUDA, which states only its CUDA_VERSION. */
bool is_legacy_image(const struct strlist *env);
