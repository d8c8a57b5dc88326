#include "store/container.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/remove.h"
#include "base/text.h"
#include "store/item.h"

#define SETTINGS "container.json"
#define EXIT_STATUS "exit-status"

constexpr int STOP_SECONDS = 10;
constexpr int RESTART_SECONDS = 90; /* a mark that is older has been left by a systemd that ended */

static int64_t pid_namespace()
{
    struct stat st;

    return stat("/proc/self/ns/pid", &st) == 0 ? (int64_t)st.st_ino : -1;
}

static char *name_link(const char *name)
{
    return xasprintf("container-names/%s", name);
}

const char *container_name(const struct container *container)
{
    const char *name = json_get_string(container->settings, "name");

    return name ? name : container->id.hex;
}

bool container_is_abandoned(const struct container *container)
{
    return !container->running && json_get_flag(container->settings, "remove");
}

const char *container_state(const struct container *container)
{
    return container->running ? "running" : container->is_restarting ? "restarting" : "exited";
}

int container_stop_signal(const struct container *container)
{
    return (int)json_get_int(container->settings, "stopSignal", SIGTERM);
}

int container_stop_seconds(const struct container *container)
{
    return (int)json_get_int(container->settings, "stopTimeout", STOP_SECONDS);
}

int container_exit_status(const struct container *container)
{
    return container->exit_status < 0 ? 128 + SIGKILL : container->exit_status;
}

static bool is_running(int dir)
{
    return flock(dir, LOCK_SH | LOCK_NB) < 0 || flock(dir, LOCK_UN) < 0;
}

bool container_await_end(const struct container *container, double seconds)
{
    double start = clock_now();

    if (seconds < 0 && TEMP_FAILURE_RETRY(flock(container->dir, LOCK_SH)) == 0)
        return flock(container->dir, LOCK_UN) == 0;
    while (is_running(container->dir)) {
        double waited = clock_now() - start;

        if (waited >= seconds)
            return false;
        usleep(waited < 0.01 ? 250 : 10000);
    }
    return true;
}

bool container_has_mark(const struct container *container, const char *mark)
{
    return faccessat(container->dir, mark, F_OK, 0) == 0;
}

void container_set_mark(const struct container *container, const char *mark, bool is_set)
{
    if (is_set)
        mknodat(container->dir, mark, S_IFREG | 0600, 0);
    else
        unlinkat(container->dir, mark, 0);
}

void container_refresh(struct container *container)
{
    container->running = is_running(container->dir);
    container->is_waiting = container->running && container_has_mark(container, MARK_WAITING);

    autofree char *status = link_read(container->dir, EXIT_STATUS);
    uint64_t number = 0;
    struct stat st;
    bool is_known = status && parse_number(status, UINT8_MAX, &number) &&
                    fstatat(container->dir, EXIT_STATUS, &st, AT_SYMLINK_NOFOLLOW) == 0;

    container->exit_status = is_known ? (int)number : -1;
    container->ended = is_known ? st.st_mtime : 0;
    container->is_restarting = !container->running &&
                               time(nullptr) - container->ended < RESTART_SECONDS &&
                               container_has_mark(container, MARK_RESTARTING);
}

/* A container whose settings a power cut took still counts: its files may be there. */
bool container_read(const struct store *store, const char *id, struct container *container)
{
    autoclose int dir = openat(store->dir, item_path(CONTAINERS, id).text, O_RDONLY | O_CLOEXEC);
    struct error ignored;

    if (dir < 0 || !is_digest_hex(id))
        return false;
    *container = (struct container){.dir = take_fd(&dir)};
    stpcpy(container->id.hex, id);
    container_refresh(container);
    container->settings = json_read_file(container->dir, SETTINGS, MAX_DOCUMENT, &ignored);
    return true;
}

int container_open_key(const struct container *container)
{
    return openat(container->dir, SETTINGS, O_WRONLY | O_CLOEXEC);
}

static int lock_names(const struct store *store)
{
    autoclose int turn = openat(store->dir, "container-names", O_RDONLY | O_CLOEXEC);

    return turn < 0 || flock(turn, LOCK_EX) < 0 ? -1 : take_fd(&turn);
}

static int claim_name(const struct store *store, const char *name, const char *id,
                      struct error *err)
{
    autofree char *link = name_link(name);
    autoclose int turn = lock_names(store);

    if (turn < 0)
        return fail_errno(err, "cannot record the container name %s", name);

    autofree char *owner_id = link_read(store->dir, link);
    AUTO(container) owner = {};
    if (owner_id && container_read(store, owner_id, &owner) && !container_is_abandoned(&owner))
        return fail(err, EEXIST, "a container is already named %s; remove it with 'gpubox rm %s'",
                    name, name);
    if ((owner_id && unlinkat(store->dir, link, 0) < 0) || symlinkat(id, store->dir, link) < 0)
        return fail_errno(err, "cannot record the container name %s", name);
    return 0;
}

static int fill(const struct store *store, struct container *container, struct error *err)
{
    const char *name = json_get_string(container->settings, "name");

    if (name && claim_name(store, name, container->id.hex, err) < 0)
        return -1;
    if (!name) {
        autofree char *short_id = xstrndup(container->id.hex, SHORT_ID);
        json_set_string(container->settings, "name", short_id);
    }

    const char *text = json_compact(container->settings);
    if (mkdirat(container->dir, "upper", 0755) < 0 ||
        fchmodat(container->dir, "upper", 0755, 0) < 0 ||
        mkdirat(container->dir, "work", 0700) < 0 ||
        file_write(container->dir, SETTINGS, text, strlen(text), 0600, err) < 0)
        return fail(err, errno, "cannot make a container in %s: %s%s", store->path, strerror(errno),
                    errno == ENOSPC ? "; 'gpubox df' shows what fills it" : "");
    return 0;
}

static void note_supervisor(json_object *settings)
{
    json_set_int(settings, "started", time(nullptr));
    json_set_int(settings, "supervisor", getpid());
    json_set_int(settings, "pidNamespace", pid_namespace());
}

int container_create(const struct store *store, const struct image *image, json_object *settings,
                     struct container *container, struct error *err)
{
    const char *name = json_get_string(settings, "name");
    struct error ignored;
    struct timespec now;

    if (name && store_check_name("container", name, err) < 0)
        return -1;
    *container =
        (struct container){.settings = json_object_get(settings), .running = true, .is_ours = true};
    random_hex(container->id.hex, sizeof container->id.hex - 1);
    json_set_string(settings, "imageKey", image->key.hex);
    clock_gettime(CLOCK_REALTIME, &now);
    json_set_int(settings, "created", now.tv_sec);
    json_set_int(settings, "createdNanoseconds", now.tv_nsec);
    note_supervisor(settings);

    struct item_path path = item_path(CONTAINERS, container->id.hex);
    if (mkdirat(store->dir, path.text, 0700) < 0 ||
        (container->dir = openat(store->dir, path.text, O_RDONLY | O_CLOEXEC)) < 0 ||
        flock(container->dir, LOCK_EX) < 0)
        return fail_errno(err, "cannot make a container in %s", store->path);
    if (fill(store, container, err) < 0) {
        container_remove(store, container, &ignored);
        return -1;
    }
    return 0;
}

static int refuse_running(const struct container *container, struct error *err)
{
    return fail(err, EALREADY, "the container %s is running", container_name(container));
}

/* A volatile mount leaves a mark there that keeps overlayfs from mounting again. */
static int clear_work(const struct container *container, struct error *err)
{
    return remove_tree(container->dir, "work/work", err);
}

/* Whoever mounts its files, or changes who its supervisor is, does so in turn. */
static int take_turn(const struct container *container)
{
    int turn = openat(container->dir, "work", O_RDONLY | O_CLOEXEC);

    TEMP_FAILURE_RETRY(flock(turn, LOCK_EX));
    return turn;
}

int container_hold_stopped(const struct container *container, struct error *err)
{
    if (flock(container->dir, LOCK_SH | LOCK_NB) < 0)
        return refuse_running(container, err);

    autoclose int turn = take_turn(container);
    if (turn < 0)
        return fail_errno(err, "cannot lock the container %s", container_name(container));
    return clear_work(container, err) < 0 ? -1 : take_fd(&turn);
}

int container_resume(const struct store *store, struct container *container, struct error *err)
{
    autoclose int turn = take_turn(container);

    while (flock(container->dir, LOCK_EX | LOCK_NB) < 0) {
        if (is_running(container->dir))
            return refuse_running(container, err);
        close_fd(&turn);
        usleep(1000); /* somebody looks at it */
        turn = take_turn(container);
    }
    if (faccessat(store->dir, item_path(CONTAINERS, container->id.hex).text, F_OK, 0) < 0)
        return fail(err, ENOENT, "the container %s has been removed", container_name(container));
    container->running = container->is_ours = true;
    container_set_mark(container, MARK_WAITING, false);
    container_set_mark(container, MARK_RESTARTING, false);
    unlinkat(container->dir, EXIT_STATUS, 0);
    unlinkat(container->dir, "concluded", 0);
    note_supervisor(container->settings);

    const char *text = json_compact(container->settings);
    return file_replace(container->dir, SETTINGS, text, strlen(text), 0600, err) < 0
               ? -1
               : clear_work(container, err);
}

void container_let_go(struct container *container)
{
    flock(container->dir, LOCK_UN);
    container->running = container->is_ours = false;
}

void container_finish(const struct container *container, int exit_status)
{
    autofree char *text = xasprintf("%d", exit_status);

    /* A link needs no block, so it can be made on a disk that the container has filled. */
    if (symlinkat(text, container->dir, EXIT_STATUS) < 0)
        return; /* the status then shows as unknown */
}

int container_kill(const struct container *container, struct error *err)
{
    autoclose int turn = take_turn(container);
    struct error ignored; /* it may have been started again since it was found */
    autojson json_object *settings =
        json_read_file(container->dir, SETTINGS, MAX_DOCUMENT, &ignored);
    pid_t pid = (pid_t)json_get_int(settings, "supervisor", 0);
    autoclose int supervisor = (int)syscall(SYS_pidfd_open, pid, 0);

    /* If the lock is still held once we have the descriptor, the pid has not been reused. */
    if (!is_running(container->dir))
        return 0;
    if (json_get_int(settings, "pidNamespace", 0) != pid_namespace())
        return fail(err, EPERM, "the container %s was started in another PID namespace",
                    container_name(container));
    if (supervisor < 0 || syscall(SYS_pidfd_send_signal, supervisor, SIGKILL, nullptr, 0) < 0)
        return container_await_end(container, 1)
                   ? 0
                   : fail_errno(err, "cannot kill the container %s", container_name(container));
    close_fd(&turn);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){supervisor, POLLIN}, 1, -1));
    container_await_end(container, 1); /* a child that it had just forked has the lock too */
    return 0;
}

int container_remove(const struct store *store, const struct container *container,
                     struct error *err)
{
    autoclose int dir =
        openat(store->dir, item_path(CONTAINERS, container->id.hex).text, O_RDONLY | O_CLOEXEC);

    if (!container->is_ours && dir >= 0 && flock(dir, LOCK_SH | LOCK_NB) < 0)
        return fail(err, EBUSY, "the container %s is running; stop it first, or use 'rm -f'",
                    container_name(container));

    autofree char *link = name_link(container_name(container));
    autoclose int turn = lock_names(store);
    autofree char *owner = link_read(store->dir, link);

    if (equal(owner, container->id.hex))
        unlinkat(store->dir, link, 0);
    close_fd(&turn);
    return store_discard(store, item_path(CONTAINERS, container->id.hex).text, err);
}

int container_find(const struct store *store, const char *text, struct container *container,
                   struct error *err)
{
    AUTO(strlist) ids = {};
    const char *found = nullptr;

    if (store_check_name("container", text, err) < 0)
        return -1;

    autofree char *link = name_link(text);
    autofree char *named = link_read(store->dir, link);
    if (named && container_read(store, named, container))
        return 0;
    if (directory_list(store->dir, CONTAINERS, &ids, err) < 0)
        return -1;
    for (size_t i = 0; i < ids.count; i++) {
        if (!after_prefix(ids.items[i], text))
            continue;
        if (found)
            return fail(err, EINVAL, "%s fits several containers; give more of the id", text);
        found = ids.items[i];
    }
    if (!found || !container_read(store, found, container))
        return fail(err, ENOENT, "there is no container %s; 'gpubox ps -a' lists those there are",
                    text);
    return 0;
}

void container_clear(struct container *container)
{
    json_object_put(container->settings);
    if (container->dir > 0)
        close(container->dir);
    *container = (struct container){};
}
