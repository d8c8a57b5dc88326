#include "engine/step.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "engine/loan.h"
#include "engine/step_network.h"
#include "engine/traces.h"
#include "host/loader_cache.h"

#define REQUEST_VARIABLE "GPUBOX_BUILD_STEP"
/* Beside config.json. */
#define NOTES "gpubox-step.json"
#define OLD_CACHE "gpubox-ld.so.cache"

constexpr int MAX_NOTES = 64 << 20;

void step_announce(const struct gpu_request *request, const char *network, const char *complaint)
{
    autojson json_object *object = json_object_new_object();

    json_set_string(object, "sysroot", request->sysroot);
    json_set_string(object, "gpus", request->gpus);
    json_set_string(object, "scheduler", request->scheduler);
    json_set_string(object, "assigned", request->assigned);
    json_set_string(object, "network", network);
    json_set_string(object, "complaint", complaint);
    json_set_int(object, "builder", getpid());
    setenv(REQUEST_VARIABLE, json_compact(object), 1);
}

bool is_build_step()
{
    return getenv(REQUEST_VARIABLE);
}

/* A step outlives a Buildah that is ended, and would keep its GPUs. So a process waits until we, as
 * the runtime, have created it, and kills it once the build or Buildah is gone. Returns a pipe that
 * hangs up when the step has ended, or -1. */
static int watch_step(const struct strlist *command, pid_t builder)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;

    int fds[] = {process_open(getpid()), process_open(getppid()), process_open(builder), ends[1]};
    AUTO(buffer) text = {};
    struct error ignored;

    if (!process_fork_background(fds, LENGTH(fds))) {
        close(ends[1]);
        return ends[0];
    }
    poll(&(struct pollfd){fds[0], POLLIN}, 1, -1);
    for (size_t i = 1; i < command->count; i++)
        if (equal(command->items[i - 1], "--pid-file"))
            file_read(AT_FDCWD, command->items[i], 64, &text, &ignored);

    int step = text.size > 0 ? process_open((pid_t)strtol(text.data, nullptr, 10)) : -1;
    if (step >= 0) {
        poll((struct pollfd[]){{step, POLLIN}, {fds[1], POLLIN}, {fds[2], POLLIN}}, 3, -1);
        syscall(SYS_pidfd_send_signal, step, SIGKILL, nullptr, 0);
    }
    _exit(EXIT_SUCCESS);
}

static int open_folder(const struct oci_bundle *bundle)
{
    autofree char *folder = path_parent(bundle->path);

    return open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* A step may add to these lists, and ours could then not be told from its own. The driver's folder
 * is one that the loader searches anyway. */
static void keep_search_lists(struct edit_list *edits)
{
    AUTO(edit_list) all = {};

    edit_list_take(&all, edits);
    for (size_t i = 0; i < all.count; i++) {
        if (equal(all.items[i].path, "/etc/ld.so.conf") ||
            after_prefix(all.items[i].path, "/etc/ld-musl-"))
            continue;
        *array_append(edits->items, edits->count) = all.items[i];
        all.items[i] = (struct edit){};
    }
}

static int lend_driver(const struct oci_bundle *bundle, const struct strlist *command,
                       const struct gpu_plan *plan, struct error *err)
{
    autojson json_object *notes = json_object_new_object();
    json_object *journal = json_object_new_array();
    autoclose int folder = open_folder(bundle);
    AUTO(buffer) cache = {};

    json_object_object_add(notes, "journal", journal);
    json_object_object_add(notes, "spec", json_object_get(bundle->spec));
    json_set_strings(notes, "command", command);
    json_set_strings(notes, "libraries", &plan->libraries);
    loader_cache_read(&bundle->root, &cache);
    if (file_write(folder, OLD_CACHE, cache.data, cache.size, 0600, err) < 0 ||
        loan_begin(&bundle->root, &plan->edits, journal, err) < 0)
        return -1;

    const char *text = json_compact(notes);
    return file_write(folder, NOTES, text, strlen(text), 0600, err);
}

/* The driver would leave its cache in the step's HOME. Steps with no GPU get the same variables, so
 * that both make the same tree. */
static void turn_cuda_cache_off(struct oci_bundle *bundle)
{
    if (env_get(&bundle->env, "CUDA_CACHE_PATH"))
        return;
    env_set(&bundle->env, "CUDA_CACHE_DISABLE", "1");
    env_set(&bundle->env, "CUDA_CACHE_PATH", "/dev/shm/cuda-cache");
    json_set_strings(json_get(bundle->spec, "process", json_type_object), "env", &bundle->env);
}

/* Buildah's own --network=none would yield to a base image's ONBUILD RUN --network=host. */
static int enter_network(json_object *wish, int lifeline, struct error *err)
{
    const char *network = json_get_string(wish, "network");

    if (equal(network, "host"))
        return 0;
    if (equal(network, "none"))
        return step_network_isolate(err);
    return step_network_enter(lifeline, json_get_string(wish, "complaint"), err);
}

int step_begin(struct oci_bundle *bundle, const struct strlist *command, struct gpu_plan *plan,
               struct error *err)
{
    autojson json_object *wish = json_tokener_parse(getenv(REQUEST_VARIABLE));
    struct gpu_request request = {json_get_string(wish, "sysroot"),
                                  json_get_string(wish, "gpus"),
                                  &bundle->env,
                                  &bundle->root,
                                  .scheduler = json_get_string(wish, "scheduler"),
                                  .assigned = json_get_string(wish, "assigned")};
    autoclose int lifeline = watch_step(command, (pid_t)json_get_int(wish, "builder", 0));

    if (enter_network(wish, lifeline, err) < 0)
        return -1;
    turn_cuda_cache_off(bundle);
    if (!request.gpus)
        return 0;
    if (oci_bundle_open_root(bundle, err) < 0 || gpu_plan_demand(&request, plan, err) < 0) {
        if (err->code == ERANGE)
            error_append(err, "\nIn a Dockerfile, that is ARG NVIDIA_DISABLE_REQUIRE=1.");
        return -1;
    }
    keep_search_lists(&plan->edits);
    return lend_driver(bundle, command, plan, err);
}

/* In the container as Buildah described it, with no GPU and no network. */
static bool run_ldconfig(const struct oci_bundle *bundle, json_object *notes)
{
    json_object *spec = json_get(notes, "spec", json_type_object);
    AUTO(strlist) ldconfig = {};
    AUTO(strlist) command = {};
    struct error ignored;

    strlist_split(&ldconfig, "/sbin/ldconfig -X", " ");
    json_set_strings(json_get(spec, "process", json_type_object), "args", &ldconfig);
    json_get_strings(notes, "command", &command);
    for (size_t i = 0; i < command.count; i++)
        if (equal(command.items[i], "create"))
            stpcpy(command.items[i], "run");

    const char *text = json_compact(spec);
    if (file_write(AT_FDCWD, bundle->path, text, strlen(text), 0600, &ignored) < 0 ||
        step_network_isolate(&ignored) < 0)
        return false;

    bool had_notes = tree_stat(&bundle->root, LDCONFIG_NOTES, 0, &(struct stat){}) == 0;
    bool had_folder = tree_stat(&bundle->root, LDCONFIG_FOLDER, 0, &(struct stat){}) == 0;
    pid_t pid = process_start((const char **)command.items, (int[]){-1, -1, -1}, &ignored);
    bool has_run = pid > 0 && process_wait(pid) == 0;
    if (!had_notes) /* the step has emptied /var/cache */
        erase_keeping_times(&bundle->root, LDCONFIG_NOTES, 0);
    if (!had_folder)
        erase_keeping_times(&bundle->root, LDCONFIG_FOLDER, AT_REMOVEDIR);
    return has_run;
}

/* If the step ran ldconfig, that runs again, and so writes the very bytes of a build with no GPU.
 * Where that would lose a folder that the step named, the driver's entries are cut out instead. */
static int mend_loader_cache(const struct oci_bundle *bundle, json_object *notes, int folder,
                             struct error *err)
{
    AUTO(strlist) libraries = {};
    AUTO(buffer) before = {};
    AUTO(buffer) clean = {};
    AUTO(buffer) again = {};

    json_get_strings(notes, "libraries", &libraries);
    if (file_read(folder, OLD_CACHE, MAX_NOTES, &before, err) < 0)
        return -1;
    if (!clean_loader_cache(&bundle->root, &before, &libraries, &clean))
        return 0;
    if (run_ldconfig(bundle, notes)) {
        loader_cache_read(&bundle->root, &again);
        if (loader_cache_covers(&bundle->root, &again, &clean))
            return 0;
    }

    autoclose int cache = open_in_root(bundle->root.layers[0], LOADER_CACHE, O_WRONLY | O_TRUNC, 0);
    if (cache < 0 || fd_write_all(cache, clean.data, clean.size) < 0)
        return fail_errno(err, "cannot take the driver out of " LOADER_CACHE);
    return 0;
}

int step_end(const char *folder, struct error *err)
{
    autoclose int dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    autojson json_object *notes = json_read_file(dir, NOTES, MAX_NOTES, err);
    AUTO(oci_bundle) bundle = {};

    if (!notes)
        return err->code == ENOENT && faccessat(dir, "config.json", F_OK, 0) == 0 ? 0 : -1;
    if (oci_bundle_read(&bundle, folder, err) < 0 || oci_bundle_open_root(&bundle, err) < 0 ||
        loan_end(&bundle.root, json_get(notes, "journal", json_type_array), err) < 0)
        return -1;
    return mend_loader_cache(&bundle, notes, dir, err);
}
