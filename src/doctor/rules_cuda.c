/* Does CUDA really start? */
#include "doctor/host_rules.h"

constexpr int NOT_INITIALIZED = 3;
constexpr int NO_DEVICE = 100;
constexpr int UNKNOWN_ERROR = 999;

/* Where a node is missing, cuInit would make it, and the doctor changes nothing. */
static json_object *try_cuda(struct exam *exam)
{
    const struct report *report = &exam->report;

    if (was_found(report, "nodes-missing") || was_found(report, "uvm-missing") ||
        (exam->gpus.count == 0 && !exam->is_wsl))
        return nullptr;
    return live_cuda(exam);
}

void uvm_hmm(struct exam *exam, struct report *report)
{
    if (json_get_int(try_cuda(exam), "code", 0) != NOT_INITIALIZED ||
        !equal(text_of(exam, "/sys/module/nvidia_uvm/parameters/uvm_disable_hmm"), "N"))
        return;
    found(report, SEVERITY_ERROR,
          "CUDA does not start, most likely since nvidia-uvm's HMM fails on this kernel");
    because(report, "cuInit returns 3, and uvm_disable_hmm is N");
    remedy(
        report,
        "echo 'options nvidia_uvm uvm_disable_hmm=1' | sudo tee /etc/modprobe.d/nvidia-hmm.conf");
    remedy(report, "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm");
}

void uvm_after_suspend(struct exam *exam, struct report *report)
{
    if (json_get_int(try_cuda(exam), "code", 0) != UNKNOWN_ERROR ||
        number_in(exam, "/sys/power/suspend_stats/success") <= 0)
        return;
    found(report, SEVERITY_ERROR,
          "CUDA does not start, most likely since the machine slept while the GPU was in use");
    because(report, "cuInit returns 999, and the machine has been suspended");
    remedy(report, "# end the processes that 'sudo fuser -v /dev/nvidia-uvm' lists");
    remedy(report, "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm");
}

void cuda_init(struct exam *exam, struct report *report)
{
    static const struct {
        int64_t code;
        const char *meaning, *fix;
    } codes[] = {
        {34, "the linker's stub was loaded", "# take the stubs folder off the loader's path"},
        {NO_DEVICE, "no GPU is usable",
         "# in MIG mode, make an instance with 'nvidia-smi mig -cgi PROFILE -C'"},
        {802, "the fabric is not ready", "sudo systemctl restart nvidia-fabricmanager"},
        {803, "libcuda and the kernel module do not match", "sudo reboot"},
        {804, "this GPU has no forward compatibility", "# remove the cuda-compat package"},
        {0, "the kernel's log may say why", "sudo dmesg | grep NVRM"},
    };
    json_object *cuda = try_cuda(exam);
    int64_t code = json_get_int(cuda, "code", -1);
    size_t i = 0;

    if (!cuda || code == 0 || was_found(report, "uvm-hmm") ||
        was_found(report, "uvm-after-suspend") ||
        (code == NO_DEVICE && was_found(report, "visible-devices")))
        return;
    while (codes[i].code && codes[i].code != code)
        i++;
    found(report, SEVERITY_ERROR, "CUDA does not start: %s",
          json_get_flag(cuda, "hangs") ? "the driver hangs" : codes[i].meaning);
    because(report, "%s",
            code < 0 ? json_get_string(cuda, "error") : say(exam, "cuInit returns %d", (int)code));
    because_of_log(exam, "NVRM");
    remedy(report, "%s", codes[i].fix);
}
