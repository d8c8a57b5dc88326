#include <poll.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "cli/command.h"
#include "cli/gpus_screen.h"
#include "cli/gpus_text.h"
#include "cli/output.h"
#include "gpu/status.h"
#include "gpu/topology.h"

static void add_row(struct strlist *cells, char *number, json_object *gpu, bool is_whole)
{
    strlist_adopt(cells, number);
    strlist_add(cells, known_text(gpu, "name"));
    strlist_add(cells, is_whole ? format_load(gpu).text : "");
    strlist_add(cells, format_memory(gpu).text);
    strlist_add(cells, is_whole ? format_temperature(gpu).text : "");
    strlist_add(cells, is_whole ? format_power(gpu).text : "");
    strlist_add(cells, is_whole ? format_link(gpu).text : "");
    strlist_adopt(cells, format_claim(gpu));
}

static void print_tables(json_object *gpus)
{
    AUTO(strlist) cells = {};
    AUTO(strlist) processes = {};

    strlist_split(&cells, "GPU,NAME,LOAD,MEMORY,TEMP,POWER,LINK,CLAIMED BY", ",");
    for (size_t i = 0; i < json_length(gpus); i++) {
        json_object *gpu = json_object_array_get_idx(gpus, i);
        json_object *instances = json_get(gpu, "instances", json_type_array);

        add_row(&cells, xasprintf("%zu", i), gpu, true);
        for (size_t j = 0; j < json_length(instances); j++)
            add_row(&cells, xasprintf("%zu:%zu", i, j), json_object_array_get_idx(instances, j),
                    false);
    }
    print_table(&cells, 8);
    list_processes(gpus, &processes);
    if (processes.count > PROCESS_COLUMNS) {
        putchar('\n');
        print_table(&processes, PROCESS_COLUMNS);
    }
}

/* As nvidia-smi -L does, which scripts read. */
static void print_list(json_object *gpus)
{
    for (size_t i = 0; i < json_length(gpus); i++) {
        json_object *gpu = json_object_array_get_idx(gpus, i);
        json_object *instances = json_get(gpu, "instances", json_type_array);

        printf("GPU %zu: %s (UUID: %s)\n", i, known_text(gpu, "name"), known_text(gpu, "uuid"));
        for (size_t j = 0; j < json_length(instances); j++) {
            json_object *instance = json_object_array_get_idx(instances, j);
            const char *profile = strstr(known_text(instance, "name"), "MIG ");

            printf("  %-15s Device %2zu: (UUID: %s)\n", profile ? profile : "MIG", j,
                   known_text(instance, "uuid"));
        }
    }
}

static void add_topology(const struct machine *machine, json_object *gpus)
{
    for (size_t i = 0; i < machine->gpus.count; i++) {
        json_object *gpu = json_object_array_get_idx(gpus, i);
        autofree char *node = gpu_attribute(machine, i, "numa_node");
        autofree char *cpus = gpu_attribute(machine, i, "local_cpulist");
        AUTO(strlist) ways = {};

        for (size_t other = 0; other < machine->gpus.count; other++)
            strlist_add(&ways,
                        other == i
                            ? "X"
                            : connection_name(connection_between(machine, gpus, i, other)).text);
        json_set_strings(gpu, "connections", &ways);
        json_set_string(gpu, "numaNode", equal(node, "-1") ? nullptr : node);
        json_set_string(gpu, "cpus", cpus);
    }
}

static void print_topology(json_object *gpus)
{
    AUTO(strlist) cells = {};

    strlist_split(&cells, "GPU,ADDRESS", ",");
    for (size_t i = 0; i < json_length(gpus); i++)
        strlist_adopt(&cells, xasprintf("%zu", i));
    strlist_split(&cells, "LINK,NUMA,CPUS", ",");
    for (size_t i = 0; i < json_length(gpus); i++) {
        json_object *gpu = json_object_array_get_idx(gpus, i);

        strlist_adopt(&cells, xasprintf("%zu", i));
        strlist_add(&cells, known_text(gpu, "address"));
        json_get_strings(gpu, "connections", &cells);
        strlist_add(&cells, format_link(gpu).text);
        strlist_add(&cells, known_text(gpu, "numaNode"));
        strlist_add(&cells, known_text(gpu, "cpus"));
    }
    print_table(&cells, json_length(gpus) + 5);
    if (json_length(gpus) > 1)
        puts("\nNV#   so many NVLinks         PHB   one host bridge\n"
             "PIX   one PCIe switch         NODE  two host bridges of one NUMA node\n"
             "PXB   several PCIe switches   SYS   the link between NUMA nodes");
}

/* What is unknown is null. */
static void fill_gaps(json_object *gpus)
{
    static const char *const keys[] = {
        "name",      "uuid",       "architecture",    "load",           "memoryUsed", "memoryTotal",
        "celsius",   "milliwatts", "milliwattsLimit", "linkGeneration", "linkWidth",  "instances",
        "processes", "claim"};

    for (size_t i = 0; i < json_length(gpus); i++)
        for (size_t key = 0; key < LENGTH(keys); key++)
            if (!json_object_object_get(json_object_array_get_idx(gpus, i), keys[key]))
                json_object_object_add(json_object_array_get_idx(gpus, i), keys[key], nullptr);
}

static void print_status(const struct arguments *args, const struct machine *machine,
                         json_object *status)
{
    json_object *gpus = json_get(status, "gpus", json_type_array);
    bool with_topology = option_is_set(args, "topology");

    if (with_topology)
        add_topology(machine, gpus);
    fill_gaps(gpus);
    if (option_is_set(args, "json"))
        print_json(status);
    else if (option_is_set(args, "list"))
        print_list(gpus);
    else if (with_topology)
        print_topology(gpus);
    else
        print_tables(gpus);
}

static enum status_detail detail_for(const struct arguments *args)
{
    if (option_is_set(args, "topology"))
        return DETAIL_LINKS;
    return option_is_set(args, "list") && !option_is_set(args, "json") ? DETAIL_NAMES : DETAIL_USE;
}

static int show_gpus(const struct arguments *args, struct error *err)
{
    const char *interval = option_value(args, "interval");
    bool watches = option_is_set(args, "watch") || interval;
    char *end = nullptr;
    double seconds = interval ? strtod(interval, &end) : 1;
    AUTO(machine) machine = {};
    AUTO(nvml_session) session = {};
    AUTO(screen) screen = {};

    if ((end && *end) || !(seconds >= 0.05 && seconds <= 86400))
        return fail_usage(err, "--interval %s: expected seconds, from 0.05 to 86400", interval);
    if (machine_open(&machine, chosen_sysroot(), nullptr, err) < 0 ||
        machine_read(&machine, err) < 0)
        return -1;
    if (watches && is_live_terminal(STDOUT_FILENO) && !option_is_set(args, "json") &&
        !option_is_set(args, "list") && !option_is_set(args, "topology"))
        screen_open(&screen);
    for (bool goes_on = true; goes_on;) {
        autojson json_object *status = gpu_status_read(&machine, &session, detail_for(args), err);

        session.is_awaited = false;
        if (!status)
            return -1;
        if (screen.is_open) {
            goes_on = screen_show(&screen, status, seconds);
            continue;
        }
        print_status(args, &machine, status);
        if ((goes_on = watches && putchar('\n') > 0 && fflush(stdout) == 0))
            poll(nullptr, 0, (int)(seconds * 1000));
    }
    return 0;
}

const struct command gpus_command = {
    .description =
        "Of a process it shows the user, the program's name, and the container and image;\n"
        "never its arguments or variables.\n",
    .examples = "gpubox gpus\n"
                "gpubox gpus --watch\n"
                "gpubox gpus --json | jq '.gpus[].memoryUsed'\n",
    .options =
        (const struct option_spec[]){
            {"watch", 'w', nullptr, "Keep showing them, with bars and a history of the load"},
            {"interval", 'n', "SECONDS", "Watch them at this pace, not each second"},
            {"list", 'L', nullptr, "Print only names and UUIDs"},
            {"topology", 0, nullptr, "Show how they are connected: NVLink, PCIe, NUMA"},
            JSON_OPTION,
            {},
        },
    .run = show_gpus,
};
