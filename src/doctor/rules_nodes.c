/* Does each device node exist, lead to the driver, and let the caller in? */
#include "doctor/host_rules.h"

struct wanted_node {
    const char *path;
    long long major; /* -1 if unknown */
    unsigned minor;
    bool is_gpu;
};

/* They end in one with no path. */
static struct wanted_node *wanted_nodes(struct exam *exam)
{
    struct wanted_node *nodes =
        pool_keep(&exam->report.pool, xcalloc(exam->gpus.count + 3, sizeof *nodes));

    if (exam->gpus.count == 0)
        return nodes;
    nodes[0] = (struct wanted_node){"/dev/nvidiactl", NVIDIA_MAJOR, CONTROL_MINOR};
    nodes[1] = (struct wanted_node){"/dev/nvidia-uvm", host_major_of(&exam->host, "nvidia-uvm"), 0};
    for (size_t i = 0; i < exam->gpus.count; i++) {
        unsigned minor = exam->gpus.items[i].minor;
        nodes[2 + i] =
            (struct wanted_node){say(exam, "/dev/nvidia%u", minor), NVIDIA_MAJOR, minor, true};
    }
    return nodes;
}

/* With a setuid nvidia-modprobe, gpubox and CUDA make a node when they need it. Engines do not. */
static enum severity severity_of_absence(struct exam *exam)
{
    autofree char *program = driver_program(&exam->driver, "nvidia-modprobe");

    return program && live_node(exam, program).mode & S_ISUID ? SEVERITY_WARNING : SEVERITY_ERROR;
}

static void remedy_nodes(struct exam *exam, const char *arguments)
{
    autofree char *program = driver_program(&exam->driver, "nvidia-modprobe");

    if (!program)
        remedy_install(exam, "nvidia-modprobe");
    remedy(&exam->report, "sudo nvidia-modprobe %s", arguments);
    remedy(&exam->report, "# and have that run at each boot");
    remedy_by_setup(&exam->report);
}

void nodes_missing(struct exam *exam, struct report *report)
{
    AUTO(buffer) names = {};
    AUTO(buffer) arguments = {};
    size_t present = 0;

    for (const struct wanted_node *node = wanted_nodes(exam); node->path; node++) {
        if (live_node(exam, node->path).mode) {
            present += node->is_gpu;
        } else if (!ends_with(node->path, "uvm")) {
            buffer_printf(&names, " %s", node->path);
            buffer_printf(&arguments, " -c %u", node->minor);
        }
    }
    if (names.size == 0 || !exists(exam, "/dev"))
        return;
    /* A container around us may have been given only some of the GPUs. */
    found(report, present && exam->is_container ? SEVERITY_INFO : severity_of_absence(exam),
          "The driver's device nodes have not all been made");
    because(report, "these are missing:%s", names.data);
    remedy_nodes(exam, arguments.data + 1);
}

void uvm_missing(struct exam *exam, struct report *report)
{
    if (exam->gpus.count == 0 || !exists(exam, "/dev") || live_node(exam, "/dev/nvidia-uvm").mode)
        return;
    found(report, severity_of_absence(exam),
          "CUDA needs /dev/nvidia-uvm, which has not been made since the boot");
    because(report, "the node is missing, and the module nvidia-uvm is %s",
            host_major_of(&exam->host, "nvidia-uvm") < 0 ? "not loaded" : "loaded");
    remedy_nodes(exam, "-u -c 0");
}

/* In a sysroot, a plain file may stand for a node. */
void node_wrong(struct exam *exam, struct report *report)
{
    for (const struct wanted_node *wanted = wanted_nodes(exam); wanted->path; wanted++) {
        struct node node = live_node(exam, wanted->path);
        bool is_stale = S_ISCHR(node.mode) && wanted->major >= 0 &&
                        (node.major != wanted->major || node.minor != wanted->minor);

        if (!is_stale && (!node.mode || S_ISCHR(node.mode) ||
                          (S_ISREG(node.mode) && node.access == ACCESS_UNKNOWN)))
            continue;
        found(report, SEVERITY_ERROR, "%s does not lead to the driver", wanted->path);
        if (is_stale)
            because(report, "it is the device %u:%u, and the driver's is %lld:%u", node.major,
                    node.minor, wanted->major, wanted->minor);
        else
            because(report, "it is a %s, such as 'docker run -v' leaves",
                    S_ISDIR(node.mode) ? "directory" : "file");
        remedy(report, "sudo rm -d %s", wanted->path);
        remedy_nodes(exam, ends_with(wanted->path, "uvm") ? "-u -c 0"
                                                          : say(exam, "-c %u", wanted->minor));
    }
}

static const char *group_name(struct exam *exam, unsigned id)
{
    char **lines = lines_about(exam, "/etc/group", say(exam, ":%u:", id));

    return lines && *lines ? *split(exam, *lines, ":") : say(exam, "%u", id);
}

/* A scheduler closes other jobs' GPUs by a device cgroup, which is a fault only if none is left. */
void node_permissions(struct exam *exam, struct report *report)
{
    const char *closed = nullptr;
    size_t open_gpus = 0;
    bool is_vital = false;

    for (const struct wanted_node *wanted = wanted_nodes(exam); wanted->path; wanted++) {
        struct node node = live_node(exam, wanted->path);
        bool denied =
            node.access == ACCESS_DENIED || (node.mode && !node.access && !(node.mode & S_IRWXO));

        open_gpus += wanted->is_gpu && !denied;
        is_vital |= denied && !wanted->is_gpu;
        closed = denied && !closed ? wanted->path : closed;
    }
    if (!closed)
        return;

    struct node node = live_node(exam, closed);
    bool is_by_mode = !(node.mode & S_IWOTH);
    found(report,
          is_vital || open_gpus == 0 ? SEVERITY_ERROR
          : is_by_mode               ? SEVERITY_WARNING
                                     : SEVERITY_INFO,
          "You may not open %s", closed);
    because(report, "it has mode %04o and the group %s%s", node.mode & 0777,
            group_name(exam, node.group),
            is_by_mode ? "" : ", so a device cgroup or a security module is what refuses");
    if (!is_by_mode) {
        remedy(report, "# ask the scheduler for a GPU, as with 'srun --gpus=1'");
    } else if (node.group != 0 && node.mode & S_IWGRP) {
        remedy(report, "sudo usermod -aG %s \"$USER\"",
               quoted(report, group_name(exam, node.group)));
        remedy(report, "# and log in again");
    } else {
        remedy(report, "sudo chmod 666 /dev/nvidia[0-9c]* /dev/nvidia-uvm*");
        remedy(report, "# and remove NVreg_DeviceFileMode from /etc/modprobe.d, if it is there");
    }
}
