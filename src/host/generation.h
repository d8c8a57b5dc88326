/* Generations of GPUs: which drivers serve them, and how to tell one without a driver. */
#pragma once

/* A GPU's compute capability is written as its SM number: 90 for 9.0, 120 for 12.0. */
struct generation {
    unsigned sm; /* it lasts until the next one's */
    const char *name;
    unsigned first_branch, last_branch; /* of drivers; the last is 0 while it is still served */
    const char *first_cuda, *last_cuda; /* the last is null while it is still served */
};

constexpr int FIRST_OPEN_SM = 75; /* the open kernel module needs a GSP */
constexpr int FIRST_OPEN_ONLY_SM = 100;
constexpr int USUAL_BRANCH = 580; /* the long-term one that serves Maxwell to Blackwell */
constexpr int BRAND_TESLA = 2;    /* as NVML numbers them */
constexpr int BRAND_GEFORCE = 5;

/* Never null. */
const struct generation *generation_of(unsigned sm);

/* What several GPUs ask of the one driver that they share. It starts as {}. */
struct driver_need {
    unsigned first_branch, last_branch; /* the last is 0 if there is none */
    unsigned oldest_sm, newest_sm;
};

/* A GPU of unknown generation, 0, asks nothing. */
void driver_need_add(struct driver_need *need, unsigned sm);
/* The open module is the choice wherever it serves. */
bool driver_need_allows_open(const struct driver_need *need);
bool driver_need_is_met(const struct driver_need *need, unsigned branch, bool is_open);
bool driver_need_can_be_met(const struct driver_need *need);

/* From the PCI device id; 0 if it is in no known range. */
unsigned sm_of_device(unsigned id);
/* From a name such as "Tesla P40", "rtx 4090" or "NVIDIA H100 80GB HBM3"; 0 if it is not known.
 * `brand` is NVML's. */
unsigned sm_of_model(const char *name, int *brand);
