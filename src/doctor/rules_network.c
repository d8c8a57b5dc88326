/* Will each rank find its GPU, and take the fast route to the others? */
#include <strings.h>

#include "doctor/host_rules.h"

#define MODEST_MEMLOCK (1LL << 30)

char **rdma_adapters(struct exam *exam)
{
    return names_in(exam, INFINIBAND);
}

/* How many GPUs CUDA finds, which stops at the first entry that names none. */
static size_t count_visible(struct exam *exam, const char **bad)
{
    const char *list = live_variable(exam, "CUDA_VISIBLE_DEVICES");
    size_t count = 0;
    uint64_t index;

    *bad = nullptr;
    FOR_EACH (name, split(exam, list, ",")) {
        bool known = after_prefix(name, "MIG-") ||
                     (parse_number(name, MAX_GPUS, &index) && index < exam->gpus.count);
        for (size_t i = 0; i < exam->gpus.count && after_prefix(name, "GPU-"); i++)
            known |= !*exam->gpus.items[i].uuid ||
                     strncasecmp(exam->gpus.items[i].uuid, name, strlen(name)) == 0;
        if (!known)
            return *bad = name, count;
        count++;
    }
    return list ? count : exam->gpus.count;
}

void visible_devices(struct exam *exam, struct report *report)
{
    const char *bad;
    size_t count = count_visible(exam, &bad);

    if (exam->gpus.count == 0 || (count > 0 && !bad))
        return;
    found(report, SEVERITY_WARNING, "CUDA_VISIBLE_DEVICES leaves %zu of the %zu GPUs", count,
          exam->gpus.count);
    because(report, "%s",
            bad ? say(exam, "its entry '%s' names no GPU, and CUDA ignores all from there on", bad)
                : "it is empty");
    remedy(report, "unset CUDA_VISIBLE_DEVICES");
}

void gpu_bind(struct exam *exam, struct report *report)
{
    const char *bad;
    size_t count = count_visible(exam, &bad);

    FOR_EACH (
        name,
        split(exam,
              "LOCAL_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_SIZE MPI_LOCALNRANKS SLURM_NTASKS_PER_NODE",
              " ")) {
        const char *ranks = live_variable(exam, name);
        if (!ranks || count == 0 || strtoul(ranks, nullptr, 10) <= count)
            continue;
        found(report, SEVERITY_WARNING,
              "This node has more ranks than each sees GPUs, so choosing one by local rank fails");
        because(report, "%s is %s, and this rank sees %zu", name, ranks, count);
        remedy(report, "# start fewer ranks, or give srun --gpu-bind=none");
        return;
    }
}

/* Only root reads the extended configuration, where the capabilities form a chain. */
static bool redirects_peers(struct exam *exam, const char *bridge)
{
    constexpr int FIRST = 0x100;
    constexpr int ACS = 0x000d;
    constexpr int CONTROL = 6;
    constexpr int REQUEST_REDIRECT = 4;
    AUTO(buffer) config = {};
    uint32_t header;

    host_read(&exam->host, say(exam, "%s/config", bridge), &config);
    for (size_t at = FIRST, steps = 0; at >= FIRST && at + 8 <= config.size && steps++ < 256;
         at = header >> 20) {
        memcpy(&header, config.data + at, sizeof header);
        if ((header & 0xffff) == ACS)
            return config.data[at + CONTROL] & REQUEST_REDIRECT;
    }
    return false;
}

/* A switch's port lies below a root port and the switch's own. NVSwitch traffic avoids PCIe. */
void p2p_acs(struct exam *exam, struct report *report)
{
    FOR_EACH_CARD (card) {
        if (exam->gpus.count < 2 || exam->switch_count > 0)
            return;

        const char *type = text_of(exam, PCI "/%s/iommu_group/type", card->address);
        const char *port = real_path(exam, PCI "/%s/..", card->address);
        bool translates = is_one_of(type, "DMA DMA-FQ");
        if (!translates &&
            (!port || !exists(exam, "%s/../../class", port) || !redirects_peers(exam, port)))
            continue;
        found(report, SEVERITY_WARNING,
              "Traffic between the GPUs goes through the %s, which can hang or slow NCCL",
              translates ? "IOMMU" : "processor");
        because(report, "%s",
                translates ? say(exam, "the IOMMU group of %s has the type %s", card->name, type)
                           : say(exam, "ACS redirects requests at %s", path_name(port)));
        remedy(report, "# %s", translates ? "boot with iommu=pt" : "turn ACS off in the BIOS");
        return;
    }
}

/* From the environment, or else from NCCL's file. */
static const char *nccl_setting(struct exam *exam, const char *name)
{
    const char *value = live_variable(exam, name);

    for (char **line = value ? nullptr : lines_about(exam, "/etc/nccl.conf", "NCCL_");
         line && *line; line++)
        value = after_prefix(*line, say(exam, "%s=", name)) ? trim(strchr(*line, '=') + 1) : value;
    return value;
}

/* Whether a list such as "eth,ib" or "=mlx5_0:1" chooses anything in a folder of /sys. */
static bool chooses_any(struct exam *exam, const char *list, const char *folder)
{
    FOR_EACH (wanted, split(exam, list, ",="))
        FOR_EACH (name, names_in(exam, "%s", folder))
            if (strncmp(name, wanted, strcspn(wanted, ":")) == 0)
                return true;
    return *list == '^' || !exists(exam, "%s", folder);
}

void nccl_slow_setting(struct exam *exam, struct report *report)
{
    static const struct {
        const char *name, *slow; /* in lower case; null for a list that chooses no adapter */
        bool is_about_rdma;
    } settings[] = {
        {"NCCL_P2P_DISABLE", "1"},    {"NCCL_P2P_LEVEL", "loc 0"},
        {"NCCL_SHM_DISABLE", "1"},    {"NCCL_IB_DISABLE", "1", true},
        {"NCCL_NET", "socket", true}, {"NCCL_IB_HCA", nullptr, true},
    };

    for (size_t i = 0; i < LENGTH(settings); i++) {
        const char *name = settings[i].name, *value = nccl_setting(exam, name);

        if (is_empty(value) ||
            (settings[i].is_about_rdma ? !*rdma_adapters(exam) : exam->gpus.count < 2) ||
            (settings[i].slow ? !is_one_of(lower_case(say(exam, "%s", value)), settings[i].slow)
                              : chooses_any(exam, value, INFINIBAND)))
            continue;
        found(report, SEVERITY_WARNING,
              "NCCL has been told not to take a fast route that this machine has");
        because(report, "%s is %s in %s", name, value,
                live_variable(exam, name) ? "the environment" : "/etc/nccl.conf");
        remedy(report, "# remove that setting, once whatever it worked around is mended");
    }
}

void shm_small(struct exam *exam, struct report *report)
{
    const char *type, *options = exam->gpus.count > 1 ? mount_of(exam, "/dev/shm", &type) : nullptr;
    uint64_t size;

    FOR_EACH (option, split(exam, options, ",")) {
        if (!after_prefix(option, "size=") || !parse_size(option + strlen("size="), &size) ||
            size >= 1 << 30)
            continue;
        found(report, SEVERITY_WARNING,
              "/dev/shm is too small for ranks and data loaders that share it");
        because(report, "it has %s", format_size(size).text);
        remedy(report, "sudo mount -o remount,size=50%% /dev/shm");
    }
}

/* Debian gives every machine's name the address 127.0.1.1, which matters only in a cluster. */
void wrong_address(struct exam *exam, struct report *report)
{
    const char *name = text_of(exam, "/proc/sys/kernel/hostname"), *chosen = nullptr;
    bool is_node = *rdma_adapters(exam) || exists(exam, "/etc/slurm") ||
                   exists(exam, "/etc/condor") || live_variable(exam, "SLURM_JOB_ID");

    FOR_EACH (variable, split(exam, "NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME", " ")) {
        const char *value = nccl_setting(exam, variable);
        bool is_loopback = is_node && is_one_of(value, "lo =lo");

        chosen = value ? value : chosen;
        if (!value || (!is_loopback && chooses_any(exam, value, "/sys/class/net")))
            continue;
        found(report, SEVERITY_WARNING, "Ranks on this machine will find no network to talk over");
        because(report, "%s is %s, %s", variable, value,
                is_loopback ? "which reaches no other machine"
                            : "and /sys/class/net has no such interface");
        remedy(report, "# set it to an interface that 'ip -brief address' shows");
    }

    char **lines = name && *name && !chosen ? lines_about(exam, "/etc/hosts", name) : nullptr;
    for (; lines && *lines; lines++) {
        char **words = split(exam, *lines, " \t");
        size_t i = 0;
        while (words[i] && *words[i] != '#' && !equal(words[i], name))
            i++;
        if (!equal(words[i], name))
            continue;
        if (!after_prefix(words[0], "127."))
            return;
        found(report, is_node ? SEVERITY_WARNING : SEVERITY_INFO,
              "In a job over several machines, ranks here would announce a loopback address");
        because(report, "/etc/hosts gives %s the address %s", name, words[0]);
        remedy(report, "export GLOO_SOCKET_IFNAME=INTERFACE NCCL_SOCKET_IFNAME=INTERFACE");
        return;
    }
}

void rdma_missing(struct exam *exam, struct report *report)
{
    const char *name =
        *rdma_adapters(exam) ? line_with(names_in(exam, "/dev/infiniband"), "uverbs") : nullptr;
    struct node node =
        name ? live_node(exam, say(exam, "/dev/infiniband/%s", name)) : (struct node){};

    if (!*rdma_adapters(exam) || !exists(exam, "/dev") ||
        (name && node.access != ACCESS_DENIED && node.mode & (S_IRGRP | S_IROTH)))
        return;
    found(report, SEVERITY_WARNING,
          "NCCL cannot use the RDMA adapters, and falls back to TCP without a word");
    if (name)
        because(report, "/dev/infiniband/%s has the mode %04o", name, node.mode & 0777);
    else
        because(report, INFINIBAND " has %s, and /dev/infiniband has no uverbs node",
                *rdma_adapters(exam));
    remedy_install(exam, "rdma-core");
    remedy(report, "%s",
           name ? "sudo udevadm trigger --subsystem-match=infiniband_verbs"
                : "sudo modprobe -a ib_uverbs rdma_ucm");
}

/* Spare ports are usual, and so are Ethernet adapters whose RDMA nobody uses. */
void rdma_port_down(struct exam *exam, struct report *report)
{
    const char *down = nullptr;

    FOR_EACH (adapter, rdma_adapters(exam)) {
        FOR_EACH (port, names_in(exam, INFINIBAND "/%s/ports", adapter)) {
            const char *state = text_of(exam, INFINIBAND "/%s/ports/%s/state", adapter, port);
            if (!state || equal(text_of(exam, INFINIBAND "/%s/ports/%s/link_layer", adapter, port),
                                "Ethernet"))
                continue;
            if (strstr(state, "ACTIVE"))
                return;
            down = say(exam, "port %s of %s is in the state '%s'", port, adapter, state);
        }
    }
    if (!down)
        return;
    found(report, SEVERITY_WARNING, "No InfiniBand port is active, so NCCL falls back to TCP");
    because(report, "%s", down);
    remedy(report,
           "# DOWN is the cable or the switch; INIT means that no subnet manager (opensm) runs");
}

void memlock(struct exam *exam, struct report *report)
{
    const char *line =
        *rdma_adapters(exam)
            ? line_with(split(exam, text_of(exam, "/proc/self/limits"), "\n"), "Max locked memory")
            : nullptr;
    char **limits = split(exam, line ? line + strlen("Max locked memory") : nullptr, " ");
    uint64_t soft;

    if (!limits[0] || !limits[1] || !parse_number(limits[0], MODEST_MEMLOCK, &soft))
        return;
    found(report, SEVERITY_WARNING,
          "RDMA will fail to register memory, since you may lock so little");
    because(report, "the limit is %s, and the hard one %s", format_size(soft).text, limits[1]);
    remedy(report, "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/rdma.conf");
    remedy(report, "# and set LimitMEMLOCK=infinity for slurmd or whatever starts the ranks");
}

/* The open module needs none, since it has DMA-BUF. */
void gpudirect_missing(struct exam *exam, struct report *report)
{
    char **modules = *rdma_adapters(exam) && equal(exam->flavour, "closed")
                         ? lines_about(exam, "/proc/modules", "nvidia|nv_peer_mem")
                         : nullptr;

    if (!modules || line_with(modules, "peer"))
        return;
    found(report, SEVERITY_WARNING,
          "RDMA between machines goes through the host's memory, not straight to the GPU");
    because(report, "the closed module is loaded, and nvidia-peermem is not");
    remedy(report, "sudo modprobe nvidia-peermem");
    remedy_by_setup(report);
}
