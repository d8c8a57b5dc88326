/* What only NVML knows. It takes from 10 ms to seconds, so it is asked only when that matters. */
#pragma once

#include "host/gpus.h"

struct cuda_version {
    char text[24];
};

/* Fills in each GPU's brand, architecture and UUID, and its MIG instances in NVML's order. NVML
 * runs in gpubox-driver, so that a stuck driver cannot hang us and nothing of it stays loaded.
 * `library` is a path on the host, or null. */
int nvml_ask(const struct host *host, const char *library, struct gpu_list *gpus,
             struct cuda_version *cuda, struct error *err);
/* As NVIDIA_REQUIRE_* spells it. */
const char *nvml_brand_name(int brand);

/* A gpubox-driver that stays, and answers questions with an object. */
struct nvml_session {
    pid_t pid; /* 0 until it is open */
    int socket;
    bool is_awaited; /* when the session is cleared; a process that exits then need not do that */
};

/* The answer to these has "cuda", and "gpus" in the order of the list. Each says more. */
#define NVML_IDENTITY "identity"
#define NVML_STATUS "status"
#define NVML_LINKS "links"
#define NVML_USER "user " /* and a uid; the answer has "name" */

int nvml_session_open(struct nvml_session *session, const struct host *host, const char *library,
                      const struct gpu_list *gpus, struct error *err);
json_object *nvml_session_ask(struct nvml_session *session, const char *question,
                              struct error *err);
void nvml_session_clear(struct nvml_session *session);
/* Does for an answer what nvml_ask() does. */
void nvml_take_identities(json_object *answers, struct gpu_list *gpus);
