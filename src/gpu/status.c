#include "gpu/status.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "gpu/claim.h"
#include "host/owner.h"

struct reading {
    const struct machine *machine;
    struct nvml_session *session;
    int claims;
    json_object *user_names; /* by uid */
};

static void reading_clear(struct reading *reading)
{
    close_fd(&reading->claims);
    json_object_put(reading->user_names);
}

/* A program that is linked statically cannot ask LDAP or the like, so gpubox-driver does. */
static const char *user_name(const struct reading *reading, int64_t uid)
{
    autofree char *question = xasprintf(NVML_USER "%u", (unsigned)uid);
    const char *number = question + strlen(NVML_USER);
    struct error ignored;

    if (!json_get_string(reading->user_names, number)) {
        autojson json_object *answer = reading->session->pid
                                           ? nvml_session_ask(reading->session, question, &ignored)
                                           : nullptr;
        const char *name = json_get_string(answer, "name");

        json_set_string(reading->user_names, number, name ? name : number);
    }
    return json_get_string(reading->user_names, number);
}

static void add_owner(const struct reading *reading, json_object *process)
{
    describe_owner((pid_t)json_get_int(process, "pid", 0), process);
    if (json_get_int(process, "uid", -1) >= 0)
        json_set_string(process, "user", user_name(reading, json_get_int(process, "uid", 0)));
}

static bool lists_pid(json_object *processes, int64_t pid)
{
    for (size_t i = 0; i < json_length(processes); i++)
        if (json_get_int(json_object_array_get_idx(processes, i), "pid", 0) == pid)
            return true;
    return false;
}

/* NVML lists a process once for each kind of work, and for its instance as well as its GPU. */
static void gather_processes(const struct reading *reading, json_object *from, json_object **all)
{
    json_object *list = json_get(from, "processes", json_type_array);

    if (list && !*all)
        *all = json_object_new_array();
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *process = json_object_array_get_idx(list, i);

        if (lists_pid(*all, json_get_int(process, "pid", 0)))
            continue;
        add_owner(reading, process);
        json_object_array_add(*all, json_object_get(process));
    }
    json_object_object_del(from, "processes");
}

static void add_claim(const struct reading *reading, struct chosen_gpu gpu, json_object *out)
{
    pid_t holder = claim_holder(reading->claims, reading->machine, gpu);
    json_object *claim = holder ? json_object_new_object() : nullptr;

    if (!claim)
        return;
    json_set_int(claim, "pid", holder);
    add_owner(reading, claim);
    json_object_object_add(out, "claim", claim);
}

static void complete(const struct reading *reading, size_t index, json_object *out)
{
    const struct gpu *gpu = &reading->machine->gpus.items[index];
    json_object *instances = json_get(out, "instances", json_type_array), *processes = nullptr;

    json_set_int(out, "index", (int64_t)index);
    json_set_string(out, "address", gpu->address);
    if (!json_get_string(out, "name") && *gpu->model)
        json_set_string(out, "name", gpu->model);
    if (!json_get_string(out, "uuid") && *gpu->uuid)
        json_set_string(out, "uuid", gpu->uuid);
    gather_processes(reading, out, &processes);
    for (size_t i = 0; i < gpu->instance_count && i < json_length(instances); i++) {
        gather_processes(reading, json_object_array_get_idx(instances, i), &processes);
        add_claim(reading, (struct chosen_gpu){index, (int)i},
                  json_object_array_get_idx(instances, i));
    }
    if (gpu->instance_count == 0)
        add_claim(reading, (struct chosen_gpu){index, WHOLE_GPU}, out);
    if (processes)
        json_object_object_add(out, "processes", processes);
}

json_object *gpu_status_read(struct machine *machine, struct nvml_session *session,
                             enum status_detail detail, struct error *err)
{
    AUTO(reading) reading = {machine, session, claims_open(machine), json_object_new_object()};
    bool needs_nvml =
        detail != DETAIL_NAMES || !gpu_list_has_all_names(&machine->host, &machine->gpus);

    if (needs_nvml && machine->host.may_run && !session->pid &&
        machine_open_nvml(machine, session, err) < 0)
        return nullptr;

    json_object *status =
        session->pid
            ? nvml_session_ask(session, detail == DETAIL_LINKS ? NVML_LINKS : NVML_STATUS, err)
            : json_object_new_object();
    if (!status)
        return nullptr;

    json_object *gpus = json_member(status, "gpus", json_type_array);
    nvml_take_identities(status, &machine->gpus);
    if (*machine->gpus.driver_version)
        json_set_string(status, "driver", machine->gpus.driver_version);
    for (size_t i = 0; i < machine->gpus.count; i++) {
        if (i == json_length(gpus))
            json_object_array_add(gpus, json_object_new_object());
        complete(&reading, i, json_object_array_get_idx(gpus, i));
    }
    return status;
}
