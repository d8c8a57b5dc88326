#include "doctor/host_rules.h"

static const struct {
    const char *name; /* a rule's id, or a layer's title */
    void (*try)(struct exam *exam, struct report *report);
    bool is_symptom;
} rules[] = {
#define LAYER(name, title) {title},
#define CAUSE(id, function) {id, function},
#define SYMPTOM(id, function) {id, function, true},
#include "doctor/host_rules.def"
};

void examine_host(struct exam *exam, enum host_layer last)
{
    struct report *report = &exam->report;

    report->layer = -1;
    for (size_t i = 0; i < LENGTH(rules); i++) {
        report->id = rules[i].name;
        if (!rules[i].try && ++report->layer > (int)last)
            break;
        if (rules[i].try &&
            (!rules[i].is_symptom || !report_first(report, SEVERITY_ERROR, LIBRARY_LAYER)))
            rules[i].try(exam, report);
    }
    for (size_t i = 0; i < report->count; i++)
        if (report->findings[i].setup_mends)
            buffer_printf(&report->findings[i].fix, "\n" OR_SETUP);
}

const char *layer_title(enum host_layer layer)
{
    size_t i = 0;

    for (unsigned passed = 0; rules[i].try || passed++ < layer;)
        i++;
    return rules[i].name;
}

bool was_found(const struct report *report, const char *id)
{
    for (size_t i = 0; i < report->count; i++)
        if (equal(report->findings[i].id, id))
            return true;
    return false;
}

bool would_find(struct exam *exam, const char *id)
{
    struct report *report = &exam->report;

    report->layer = -1;
    for (size_t i = 0; i < LENGTH(rules) && !was_found(report, id); i++) {
        report->layer += !rules[i].try;
        if (rules[i].try && rules[i].is_symptom && equal(report->id = rules[i].name, id))
            rules[i].try(exam, report);
    }
    return was_found(report, id);
}

void because_of_log(struct exam *exam, const char *text)
{
    const char *last = nullptr;

    FOR_EACH (line, exam->kernel_log)
        last = strstr(line, text) ? line : last;
    if (last)
        because(&exam->report, "the kernel's log has: %s", last);
}

static const char *describe_cards(struct exam *exam)
{
    size_t count = exam->card_count ? exam->card_count : exam->gpus.count;
    const char *model = exam->gpus.count ? exam->gpus.items[0].model : "NVIDIA GPU";

    for (size_t i = 0; i < exam->gpus.count; i++)
        if (!equal(model, exam->gpus.items[i].model))
            model = "NVIDIA GPU";
    if (exam->is_wsl)
        return "WSL2: the GPUs are Windows'";
    if (count == 0)
        return exam->knows_pci ? "no NVIDIA GPU" : "unknown";
    return say(exam, "%zu x %s%s", count, model, exam->switch_count ? ", NVSwitch" : "");
}

static const char *describe_module(struct exam *exam)
{
    if (!exam->version)
        return exam->is_loaded ? "loaded" : "not loaded";
    return say(exam, "%s%s%s%s", exam->version, exam->flavour ? ", " : "",
               exam->flavour ? exam->flavour : "", exam->is_loaded ? "" : ", not loaded");
}

static const char *describe_list(struct exam *exam, const struct strlist *names)
{
    return names->count ? pool_keep(&exam->report.pool, strlist_join(names, ", ")) : "none";
}

static const char *describe_nodes(struct exam *exam)
{
    AUTO(strlist) names = {};

    FOR_EACH (name, split(exam, "nvidiactl nvidia-uvm dxg", " "))
        if (exists(exam, "/dev/%s", name))
            strlist_add(&names, name);
    for (size_t i = 0; i < exam->gpus.count; i++)
        if (exists(exam, "/dev/nvidia%u", exam->gpus.items[i].minor))
            strlist_adopt(&names, xasprintf("nvidia%u", exam->gpus.items[i].minor));
    return describe_list(exam, &names);
}

static const char *describe_engines(struct exam *exam)
{
    AUTO(strlist) names = {};

    FOR_EACH (name, split(exam, "dockerd podman containerd crio", " "))
        if (program_path(exam, name))
            strlist_add(&names, name);
    return describe_list(exam, &names);
}

static const char *describe_cuda(struct exam *exam)
{
    json_object *cuda = json_get(exam->live, "cuda", json_type_object);
    const char *version = json_get_string(cuda, "version");

    if (!cuda)
        return "not tried";
    if (json_get_int(cuda, "code", -1) != 0)
        return "cuInit fails";
    return say(exam, "%s; cuInit works (GPUs: %d)", version ? version : "unknown",
               (int)json_get_int(cuda, "devices", 0));
}

const char *layer_state(struct exam *exam, enum host_layer layer)
{
    const char *store = json_get_string(live_store(exam), "path");

    switch (layer) {
    case PCI_LAYER:
        return describe_cards(exam);
    case MODULE_LAYER:
        return describe_module(exam);
    case NODE_LAYER:
        return describe_nodes(exam);
    case LIBRARY_LAYER:
        return exam->driver.library_folders.count ? say(exam, "%s in %s", exam->library_version,
                                                        exam->driver.library_folders.items[0])
                                                  : "none";
    case SANDBOX_LAYER:
        return say(exam, "Linux %s; %s", exam->kernel ? exam->kernel : "of unknown release",
                   store ? store : "no store");
    case ENGINE_LAYER:
        return describe_engines(exam);
    case NETWORK_LAYER:
        return say(exam, "%s, %s", exam->gpus.count > 1 ? "several GPUs" : "at most one GPU",
                   *rdma_adapters(exam) ? "RDMA" : "no RDMA");
    default:
        return describe_cuda(exam);
    }
}
