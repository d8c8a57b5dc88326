#include "gpu/choice.h"

#include <strings.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

#define CUDA_VARIABLE "CUDA_VISIBLE_DEVICES"
#define NVIDIA_VARIABLE "NVIDIA_VISIBLE_DEVICES"

void choice_clear(struct choice *choice)
{
    free(take_pointer(choice->items));
    choice->count = 0;
}

bool choice_has_gpu(const struct choice *choice, size_t gpu)
{
    for (size_t i = 0; i < choice->count; i++)
        if (choice->items[i].gpu == gpu)
            return true;
    return false;
}

static bool covers(const struct choice *choice, struct chosen_gpu wanted)
{
    for (size_t i = 0; i < choice->count; i++)
        if (choice->items[i].gpu == wanted.gpu && (choice->items[i].instance == WHOLE_GPU ||
                                                   choice->items[i].instance == wanted.instance))
            return true;
    return false;
}

static void add(struct choice *choice, struct chosen_gpu chosen)
{
    if (!covers(choice, chosen))
        *array_append(choice->items, choice->count) = chosen;
}

/* lspci leaves the domain out, and nvidia-smi gives it eight digits. */
static bool is_address_of(const struct gpu *gpu, const char *text)
{
    const char *own = strchr(gpu->address, ':'), *colon = strchr(text, ':');
    bool has_domain = colon && strchr(colon + 1, ':');

    return own && strcasecmp(own + 1, has_domain ? colon + 1 : text) == 0 &&
           strtoul(gpu->address, nullptr, 16) == (has_domain ? strtoul(text, nullptr, 16) : 0);
}

static bool starts_uuid(const char *uuid, const char *text)
{
    return strlen(text) > strlen("GPU-") && strncasecmp(uuid, text, strlen(text)) == 0;
}

/* MIG-UUID, or the older MIG-GPU-UUID/GPU_INSTANCE/COMPUTE_INSTANCE. */
static bool is_id_of(const struct gpu *gpu, const struct mig_instance *instance, const char *text)
{
    autofree char *older =
        xasprintf("MIG-%s/%u/%u", gpu->uuid, instance->gpu_instance, instance->compute_instance);

    return starts_uuid(instance->uuid, text) || strcasecmp(older, text) == 0;
}

static size_t find_by_name(const struct machine *machine, const char *text,
                           struct chosen_gpu *found)
{
    size_t matches = 0;

    for (size_t i = 0; i < machine->gpus.count; i++) {
        const struct gpu *gpu = &machine->gpus.items[i];

        if (starts_uuid(gpu->uuid, text) || is_address_of(gpu, text)) {
            *found = (struct chosen_gpu){i, WHOLE_GPU};
            matches++;
        }
        for (size_t j = 0; j < gpu->instance_count; j++) {
            if (is_id_of(gpu, &gpu->instances[j], text)) {
                *found = (struct chosen_gpu){i, (int)j};
                matches++;
            }
        }
    }
    return matches;
}

/* An index counts in `numbering`. ENOENT if nothing goes by that name. */
static int find(struct machine *machine, const struct choice *numbering, const char *text,
                struct chosen_gpu *found, struct error *err)
{
    autofree char *copy = xstrdup(text);
    char *second = copy, *first = strsep(&second, ":");
    uint64_t index = 0, instance = 0;
    bool numeric = parse_number(first, INT32_MAX, &index) &&
                   (!second || parse_number(second, INT32_MAX, &instance));
    bool needs_nvml = numeric ? second != nullptr : strncasecmp(text, "MIG-", 4) == 0;

    for (size_t i = 0; i < machine->gpus.count; i++)
        needs_nvml |= strncasecmp(text, "GPU-", 4) == 0 && !*machine->gpus.items[i].uuid;
    if (needs_nvml && machine_ask_nvml(machine, err) < 0) {
        err->code = EIO;
        return fail_within(err, "cannot look up %s", text);
    }

    size_t matches = numeric ? index < numbering->count : find_by_name(machine, text, found);
    if (numeric && matches) {
        *found = numbering->items[index];
        if (second) {
            found->instance = (int)instance;
            matches = found->gpu < machine->gpus.count &&
                      instance < machine->gpus.items[found->gpu].instance_count;
        }
    }
    if (matches > 1)
        return fail(err, EINVAL, "%s fits several GPUs", text);
    if (matches == 0)
        return fail(err, ENOENT,
                    "there is no GPU %s among the %zu that you may use; 'gpubox gpus -L' "
                    "lists them",
                    text, numbering->count);
    return 0;
}

void choice_replace(struct choice *choice, struct choice *narrower)
{
    choice_clear(choice);
    choice->items = take_pointer(narrower->items);
    choice->count = narrower->count;
}

/* A scheduler or an outer container set it, and counted the host's GPUs, also those closed to us.
 */
static int follow_nvidia_variable(struct machine *machine, const char *value, struct choice *choice,
                                  struct error *err)
{
    AUTO(strlist) names = {};
    AUTO(choice) on_host = {};
    AUTO(choice) narrower = {};
    struct chosen_gpu found;
    uint64_t index;

    strlist_split(&names, value ? value : "", ",");
    if (names.count == 0 || strlist_contains(&names, "all") || strlist_contains(&names, "void"))
        return 0;
    for (size_t i = 0, open = 0; i < machine->host_count; i++)
        *array_append(on_host.items, on_host.count) =
            (struct chosen_gpu){machine->usable >> i & 1 ? open++ : SIZE_MAX, WHOLE_GPU};
    for (size_t i = 0; i < names.count && !strlist_contains(&names, "none"); i++) {
        /* An outer container shows only its own GPUs, under numbers that start from 0 again. */
        if (parse_number(names.items[i], INT32_MAX, &index) && index >= on_host.count &&
            names.count == choice->count)
            return 0;
        if (find(machine, &on_host, names.items[i], &found, err) < 0) {
            if (err->code != ENOENT)
                return fail_within(err, NVIDIA_VARIABLE);
        } else if (found.gpu != SIZE_MAX) {
            add(&narrower, found);
        }
    }
    choice_replace(choice, &narrower);
    return 0;
}

/* As CUDA does, it stops at the first entry that names nothing. */
static int follow_cuda_variable(struct machine *machine, const char *value, struct choice *choice,
                                struct error *err)
{
    AUTO(strlist) names = {};
    AUTO(choice) numbering = {};
    AUTO(choice) narrower = {};
    struct chosen_gpu found;

    for (size_t gpu = 0; gpu < machine->gpus.count; gpu++)
        for (size_t i = 0; i < choice->count; i++)
            if (choice->items[i].gpu == gpu)
                add(&numbering, choice->items[i]);
    strlist_split(&names, value, ",");
    for (size_t i = 0; i < names.count; i++) {
        bool known = find(machine, &numbering, names.items[i], &found, err) == 0;
        if (!known && err->code == EIO)
            return fail_within(err, CUDA_VARIABLE);
        if (!known || !covers(choice, found))
            break;
        add(&narrower, found);
    }
    choice_replace(choice, &narrower);
    choice->follows_cuda_variable = choice->is_named = true;
    return 0;
}

static int choose_named(struct machine *machine, const struct strlist *names, struct choice *choice,
                        struct error *err)
{
    AUTO(choice) named = {};
    struct chosen_gpu found;

    for (size_t i = 0; i < names->count; i++) {
        if (find(machine, choice, names->items[i], &found, err) < 0)
            return -1;
        if (!covers(choice, found))
            return fail(err, EPERM, "%s is not among the GPUs that you were given",
                        names->items[i]);
        add(&named, found);
    }
    choice_replace(choice, &named);
    choice->is_named = true;
    return 0;
}

void choose_all(const struct machine *machine, struct choice *choice)
{
    for (size_t i = 0; i < machine->gpus.count; i++)
        add(choice, (struct chosen_gpu){i, WHOLE_GPU});
}

int choose_listed(struct machine *machine, const struct strlist *list, struct choice *choice,
                  struct error *err)
{
    AUTO(strlist) names = {};

    for (size_t i = 0; i < list->count; i++) {
        const char *kind = strstr(list->items[i], "nvidia.com/gpu=");
        const char *name = kind ? strchr(kind, '=') + 1 : list->items[i];

        if (equal(name, "all"))
            choose_all(machine, choice);
        if (is_one_of(name, "all none"))
            return 0;
        strlist_add(&names, name);
    }
    choose_all(machine, choice);
    return machine->is_wsl ? 0 : choose_named(machine, &names, choice, err);
}

/* The container's own variable chooses among the caller's GPUs, unless it just repeats them. */
static void names_from_container(const struct strlist *env, struct strlist *names)
{
    const char *value = env_get(env, NVIDIA_VARIABLE);

    if (!value || equal(value, getenv(NVIDIA_VARIABLE)) || equal(value, getenv(CUDA_VARIABLE)))
        return;
    strlist_split(names, *value ? value : "void", ",");
    if (strlist_contains(names, "all"))
        strlist_clear(names);
}

int choose_gpus(struct machine *machine, const struct gpu_wish *wish, const struct strlist *env,
                struct choice *choice, struct error *err)
{
    const char *cuda_list = wish->assigned ? wish->assigned : getenv(CUDA_VARIABLE);
    AUTO(strlist) names = {};

    if (wish->kind == WISH_DEFAULT)
        names_from_container(env, &names);
    if (strlist_contains(&names, "void") || strlist_contains(&names, "none"))
        return 0;
    strlist_extend(&names, &wish->devices);
    choose_all(machine, choice);
    if (machine->is_wsl && ((names.count > 0 && wish->kind != WISH_ALL) || wish->count > 1))
        return fail(err, ENOTSUP,
                    "WSL2 shows a container all GPUs or none; choose among them with "
                    "-e " CUDA_VARIABLE "=...");
    if (machine->is_wsl)
        return 0;
    if (wish->kind == WISH_DEVICES && !wish->assigned)
        return choose_named(machine, &names, choice, err);
    if (follow_nvidia_variable(machine, getenv(NVIDIA_VARIABLE), choice, err) < 0 ||
        (cuda_list && follow_cuda_variable(machine, cuda_list, choice, err) < 0))
        return -1;
    if (wish->kind == WISH_DEVICES ||
        (wish->kind == WISH_DEFAULT && names.count > 0 && choice->count > 0))
        return choose_named(machine, &names, choice, err);
    if (choice->count < (wish->kind == WISH_ALL ? 1 : wish->count))
        return fail(err, ERANGE, "you may use only %zu%s", choice->count,
                    choice->count < machine->gpus.count ? ", by your " CUDA_VARIABLE
                                                          " or " NVIDIA_VARIABLE
                                                        : "");
    if (wish->kind == WISH_FREE && !wish->heeds_claims)
        return fail(err, ENOTSUP, "only a container can claim free GPUs");
    if (wish->kind == WISH_COUNT && !wish->heeds_claims)
        choice->count = wish->count;
    return 0;
}

static const char *uuid_of(const struct machine *machine, struct chosen_gpu chosen)
{
    const struct gpu *gpu = &machine->gpus.items[chosen.gpu];

    return chosen.instance == WHOLE_GPU ? gpu->uuid : gpu->instances[chosen.instance].uuid;
}

/* Inside, the GPUs are numbered from 0 again, by PCI address. */
static size_t number_inside(const struct choice *choice, size_t gpu)
{
    size_t number = 0;

    for (size_t lower = 0; lower < gpu; lower++)
        number += choice_has_gpu(choice, lower);
    return number;
}

static void set_list(struct strlist *edits, const char *name, const struct strlist *values)
{
    autofree char *list = strlist_join(values, ",");

    strlist_adopt(edits, xasprintf("%s=%s", name, list));
}

void choice_set_variables(const struct machine *machine, const struct choice *choice,
                          const struct strlist *env, struct strlist *edits)
{
    const char *own = env_get(env, CUDA_VARIABLE), *callers = getenv(CUDA_VARIABLE);
    AUTO(strlist) uuids = {};
    AUTO(strlist) numbers = {};
    bool in_order = true;

    for (size_t i = 0; i < choice->count; i++) {
        struct chosen_gpu chosen = choice->items[i];
        const char *uuid = uuid_of(machine, chosen);
        autofree char *number = xasprintf("%zu", number_inside(choice, chosen.gpu));

        in_order &= i == 0 || choice->items[i - 1].gpu <= chosen.gpu;
        strlist_add(&uuids, *uuid ? uuid : number);
        strlist_add(&numbers, chosen.instance == WHOLE_GPU ? number : uuid);
    }
    if (machine->is_wsl) {
        if (callers && !own)
            env_set(edits, CUDA_VARIABLE, callers);
        return;
    }
    set_list(edits, NVIDIA_VARIABLE, &uuids);
    if (own ? !equal(own, callers) || !choice->follows_cuda_variable : in_order)
        return;
    set_list(edits, CUDA_VARIABLE, &numbers);
    if (!in_order && !env_get(env, "CUDA_DEVICE_ORDER"))
        strlist_add(edits, "CUDA_DEVICE_ORDER=PCI_BUS_ID");
}
