#pragma once

#include "base/edit.h"
#include "gpu/choice.h"

/* Adds the device nodes and daemons' sockets for the chosen GPUs. */
int add_devices(const struct machine *machine, const struct choice *choice, unsigned capabilities,
                const struct strlist *env, struct edit_list *edits, struct error *err);
/* Adds only the nodes that are one GPU's own. */
int add_gpu_nodes(const struct machine *machine, struct chosen_gpu chosen, unsigned capabilities,
                  struct edit_list *edits, struct error *err);
/* Adds the node that lets a container manage MIG; `kind` is config or monitor. */
int add_mig_control(const struct machine *machine, const char *kind, struct edit_list *edits,
                    struct error *err);
void hide_other_gpus(const struct machine *machine, const struct choice *choice,
                     unsigned capabilities, struct edit_list *edits);
/* Adds those of the InfiniBand, GPUDirect and NVSwitch nodes that the host has. */
void add_fabric_nodes(const struct machine *machine, struct edit_list *edits);
/* Removes the variables that ask for them. */
void forget_optional_nodes(struct strlist *env);
