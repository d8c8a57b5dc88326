/* Will an image run on a GPU? */
#pragma once

#include "check/loader.h"
#include "check/survey.h"
#include "doctor/report.h"
#include "gpu/choice.h"

/* What is added to a driver that is named by its branch alone. */
#define NEWEST_OF_BRANCH ".999"

/* The machine to judge for: this one, or one that is only described. */
struct judged {
    struct machine machine;
    struct choice choice; /* all its GPUs */
    bool is_here;
    bool is_as_found;   /* the driver is the host's own as well */
    const char *driver; /* Null if unknown */
    unsigned *models;   /* the SM numbers of its GPUs, each once */
    size_t model_count;
};

/* `gpu` and `driver` are the options' values, or null for this machine's. */
int judged_open(struct judged *judged, const char *sysroot, const char *gpu, const char *driver,
                struct error *err);
void judged_clear(struct judged *judged);

struct check {
    struct report report;
    struct judged judged;
    json_object *summary; /* the image's */
    struct strlist env;
    struct survey survey;
    struct loader loader;
    struct part_load {
        const struct part *part; /* Null for a program that only opens the driver's libraries */
        struct load load;
    } *loads;
    size_t load_count;
    unsigned cuda;      /* the newest that the libcuda in use serves: 124 for 12.4; 0 if unknown */
    const char *compat; /* the image's libcuda, if it is used for forward compatibility */
    bool is_undecided;
};

enum verdict {
    VERDICT_RUNS,
    VERDICT_UNKNOWN,
    VERDICT_FAILS
};

/* `judged` and `summary` are set. Unless `thorough`, only what can fail the image is looked at. */
enum verdict check_image(struct check *check, const struct tree *image, bool thorough);
void check_clear(struct check *check);

/* "versions", "architectures", "generations", "minimumCapability", "maximumCapability" and
 * "minimumDriver". */
json_object *check_describe(struct check *check);

#define RULE(id, function) void function(struct check *check, struct report *report);
#include "check/image_rules.def"
#undef RULE

/* For rules. */
/* Such as "PyTorch 2.7.1". */
const char *part_title(struct check *check, const struct part *part);
bool part_decides(const struct check *check, const struct part *part);
/* Whether a fault of a part that decides is the image's: one program of several is not. */
enum severity severity_for(struct check *check, const struct part *part, bool all_fail);
/* Fills `loads`, with one for each part that decides. */
void load_parts(struct check *check);
