/* How the users of a machine keep out of each other's way, with no daemon and no shared file.
 *
 * A claim is a lock on a range of /dev/nvidiactl, which everyone with a GPU can open. The kernel
 * gives it to one process only, and takes it back however that ends. */
#pragma once

#include "gpu/choice.h"

/* What is taken through the descriptor lasts until that is closed. -1 if there are no claims. */
int claims_open(const struct machine *machine);
/* The process that has claimed the GPU, or a part of it; or 0. */
pid_t claim_holder(int claims, const struct machine *machine, struct chosen_gpu gpu);
bool claim_take(int claims, const struct machine *machine, struct chosen_gpu gpu);

/* Any number of containers may have chosen a GPU in another way. It is then not free either. */
void claim_mark_chosen(int claims, const struct machine *machine, struct chosen_gpu gpu);
bool claim_is_chosen(int claims, const struct machine *machine, struct chosen_gpu gpu);

/* Who needs several GPUs gets all or none, if everyone takes a turn for that. */
void claims_begin_turn(int claims);
void claims_end_turn(int claims);
