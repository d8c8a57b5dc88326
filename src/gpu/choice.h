/* Which GPUs a container gets. */
#pragma once

#include "gpu/machine.h"
#include "gpu/request.h"

#define WHOLE_GPU (-1)

struct chosen_gpu {
    size_t gpu;   /* in the machine's list */
    int instance; /* in that GPU's list, or WHOLE_GPU */
};

struct choice {
    struct chosen_gpu *items; /* in the order asked for */
    size_t count;
    bool follows_cuda_variable; /* the caller's CUDA_VISIBLE_DEVICES has been applied */
    bool is_named;              /* they were asked for one by one */
};

/* `env` is the container's. With WISH_DEFAULT, the choice may come out empty. */
int choose_gpus(struct machine *machine, const struct gpu_wish *wish, const struct strlist *env,
                struct choice *choice, struct error *err);
void choose_all(const struct machine *machine, struct choice *choice);
/* As NVIDIA's toolkit reads a list, which may have CDI's names: the first all or none decides. */
int choose_listed(struct machine *machine, const struct strlist *list, struct choice *choice,
                  struct error *err);
bool choice_has_gpu(const struct choice *choice, size_t gpu);
/* Appends the edits of the environment that keep its variables right inside. */
void choice_set_variables(const struct machine *machine, const struct choice *choice,
                          const struct strlist *env, struct strlist *edits);
/* Takes the GPUs of `narrower`. */
void choice_replace(struct choice *choice, struct choice *narrower);
void choice_clear(struct choice *choice);
