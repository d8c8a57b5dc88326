#include "store/container.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "store/item.h"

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
    container->settings =
        json_read_file(container->dir, CONTAINER_SETTINGS, MAX_DOCUMENT, &ignored);
    return true;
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
        file_write(container->dir, CONTAINER_SETTINGS, text, strlen(text), 0600, err) < 0)
        return fail(err, errno, "cannot make a container in %s: %s%s", store->path, strerror(errno),
                    errno == ENOSPC ? "; 'gpubox df' shows what fills it" : "");
    return 0;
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
    container_note_supervisor(settings);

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
