/* The GPU code in a program or a library: which targets it is for, and how much there is of each.
 */
#pragma once

#include "base/elf.h"
#include "base/text.h"

struct target {
    unsigned sm;
    char scope;   /* 'a' for that GPU alone, 'f' for its family, or 0 */
    unsigned isa; /* 87 for PTX 8.7; 0 for a cubin */
    uint64_t bytes;
};

struct code {
    struct target *targets;
    size_t count;
    unsigned toolkit; /* that built it: 124 for CUDA 12.4; 0 if unknown */
    bool damaged;
};

/* Adds what an ELF file's .nv_fatbin holds. */
void code_add_file(struct code *code, const struct elf *elf);
void code_clear(struct code *code);

enum fit {
    FIT_NONE,
    FIT_PTX_TOO_NEW,
    FIT_PTX,
    FIT_CUBIN
};

/* How a GPU can run the code, given the newest PTX that its driver reads. */
enum fit code_fit(const struct code *code, unsigned sm, unsigned newest_isa);
/* The PTX that the driver would compile for it. */
uint64_t code_ptx_bytes(const struct code *code, unsigned sm);
/* Appends names such as sm_90a and compute_120, in order, leaving out stray targets. */
void code_list_targets(const struct code *code, struct strlist *names);
