/* Loads one of the driver's libraries, and prints what it says as a line of JSON:
 *
 *     gpubox-driver cuda LIBRARY
 *     gpubox-driver nvml LIBRARY PCI_ADDRESS...
 *
 * The second answers each line of its input; host/nvml.h lists the questions. */
#include <pwd.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "host/driver_call.h"
#include "host/nvml.h"

void *driver_handle;

void add_version(json_object *answer, const char *key, int major, int minor)
{
    autofree char *text = xasprintf("%d.%d", major, minor);

    json_set_string(answer, key, text);
}

static json_object *ask_gpu(const char *address, const char *question)
{
    json_object *answer = json_object_new_object();
    void *device;

    if (*address
            ? CALL("nvmlDeviceGetHandleByPciBusId_v2", (const char *, void **), address, &device)
            : CALL("nvmlDeviceGetHandleByIndex_v2", (unsigned, void **), 0, &device))
        return answer;
    add_identity(answer, device, !equal(question, NVML_IDENTITY));
    if (equal(question, NVML_LINKS))
        add_links(answer, device);
    return answer;
}

static void ask_nvml(char **addresses, const char *question, json_object *answers)
{
    json_object *gpus = json_object_new_array();
    int cuda;

    if (CALL("nvmlSystemGetCudaDriverVersion", (int *), &cuda) == 0)
        add_version(answers, "cuda", cuda / 1000, cuda % 1000 / 10);
    for (; *addresses; addresses++)
        json_object_array_add(gpus, ask_gpu(*addresses, question));
    json_object_object_add(answers, "gpus", gpus);
}

static void answer_questions(char **addresses)
{
    int code = CALL("nvmlInit_v2", (void));

    for (char question[64]; fgets(question, sizeof question, stdin); fflush(stdout)) {
        autojson json_object *answers = json_object_new_object();
        autofree char *failure = xasprintf("NVML does not start (error %d); try nvidia-smi", code);
        const char *uid = after_prefix(trim(question), NVML_USER);
        const struct passwd *user = uid ? getpwuid((uid_t)strtoul(uid, nullptr, 10)) : nullptr;

        if (uid)
            json_set_string(answers, "name", user ? user->pw_name : nullptr);
        else if (code != 0)
            json_set_string(answers, "error", failure);
        else
            ask_nvml(addresses, question, answers);
        puts(json_compact(answers));
    }
}

static void ask_cuda(json_object *answers)
{
    int number;

    json_set_int(answers, "code", CALL("cuInit", (unsigned), 0));
    if (CALL("cuDriverGetVersion", (int *), &number) == 0)
        add_version(answers, "version", number / 1000, number % 1000 / 10);
    if (CALL("cuDeviceGetCount", (int *), &number) == 0)
        json_set_int(answers, "devices", number);
}

int main(int argc, char **argv)
{
    autojson json_object *answers = json_object_new_object();

    if (argc < 3)
        return EXIT_FAILURE;
    if (!(driver_handle = dlopen(argv[2], RTLD_LAZY)))
        json_set_string(answers, "error", dlerror());
    else if (equal(argv[1], "cuda"))
        ask_cuda(answers);
    else
        return answer_questions(argv + 3), EXIT_SUCCESS;
    puts(json_compact(answers));
    return EXIT_SUCCESS;
}
