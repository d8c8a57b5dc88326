#include <stdio.h>

#include "cli/command.h"
#include "cli/findings.h"
#include "cli/output.h"
#include "doctor/bundle.h"
#include "doctor/host_rules.h"

/* -1 if the layer has no warning and no error. */
static int worst_in(const struct report *report, int layer)
{
    int worst = -1;

    for (size_t i = 0; i < report->count; i++)
        if (report->findings[i].layer == layer && report->findings[i].severity > SEVERITY_INFO &&
            (int)report->findings[i].severity > worst)
            worst = (int)report->findings[i].severity;
    return worst;
}

/* A layer of the GPU's own cannot be judged while one below it is broken. */
static const char *mark_of(const struct exam *exam, int layer)
{
    int worst = worst_in(&exam->report, layer);
    bool rests_on_gpu = layer <= LIBRARY_LAYER || layer >= NETWORK_LAYER;

    if (worst >= 0)
        return severity_name((enum severity)worst);
    if (layer == CUDA_LAYER && !json_get(exam->live, "cuda", json_type_object))
        return "-";
    return rests_on_gpu && report_first(&exam->report, SEVERITY_ERROR,
                                        layer < LIBRARY_LAYER ? layer : LIBRARY_LAYER)
               ? "-"
               : "ok";
}

static void print_text(struct exam *exam)
{
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        int worst = worst_in(&exam->report, layer);

        print_mark(mark_of(exam, layer), worst < 0 ? SEVERITY_INFO : (enum severity)worst, 9);
        printf("%-23s%s\n", layer_title((enum host_layer)layer),
               make_printable(say(exam, "%s", layer_state(exam, (enum host_layer)layer))));
    }
    print_findings(&exam->report);
    if (exam->unread.count > 0) {
        autofree char *list = make_printable(strlist_join(&exam->unread, ", "));
        printf("\nOnly root can read %s.\n", list);
    }
}

static json_object *describe(struct exam *exam)
{
    json_object *object = json_object_new_object(), *layers = json_object_new_array();

    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        json_object *entry = json_object_new_object();
        const char *mark = mark_of(exam, layer);

        json_set_string(entry, "name", layer_title((enum host_layer)layer));
        json_set_string(entry, "state", *mark == '-' ? "unknown" : mark);
        json_set_string(entry, "details", layer_state(exam, (enum host_layer)layer));
        json_object_array_add(layers, entry);
    }
    json_object_object_add(object, "layers", layers);
    json_object_object_add(object, "findings", report_to_json(&exam->report));
    json_set_strings(object, "unread", &exam->unread);
    return object;
}

static int diagnose(const struct arguments *args, struct error *err)
{
    const char *bundle = option_value(args, "bundle");
    bool brief = option_is_set(args, "brief");
    AUTO(exam) exam = {};

    if (exam_begin(&exam, chosen_sysroot(), bundle, err) < 0)
        return -1;
    examine_host(&exam, brief                            ? LIBRARY_LAYER
                        : option_is_set(args, "no-cuda") ? NETWORK_LAYER
                                                         : CUDA_LAYER);

    const struct finding *error = report_first(&exam.report, SEVERITY_ERROR, CUDA_LAYER);
    autojson json_object *description = describe(&exam);
    if (option_is_set(args, "json"))
        print_json(description);
    else if (!brief)
        print_text(&exam);
    else if (error)
        print_finding_briefly(error);
    if (bundle && bundle_write(&exam, bundle, err) < 0)
        return -1;
    return error != nullptr;
}

const struct command doctor_command = {
    .description =
        "It walks the stack from the PCI bus to cuInit, and for a fault gives the cause,\n"
        "the evidence and the commands that fix it. It changes nothing and needs no root.\n"
        "The exit status is 1 if it finds an error.\n",
    .examples = "gpubox doctor\n"
                "gpubox doctor --bundle facts.tar\n"
                "mkdir facts && tar -xf facts.tar -C facts && gpubox --sysroot facts doctor\n",
    .options =
        (const struct option_spec[]){
            {"bundle", 0, "FILE", "Also save the facts, with no secrets, as a tar for --sysroot"},
            {"no-cuda", 0, nullptr, "Do not call cuInit, which takes most of the time"},
            {"brief", 0, nullptr, "Print only the first fault that keeps the GPU from working"},
            JSON_OPTION,
            {},
        },
    .run = diagnose,
};
