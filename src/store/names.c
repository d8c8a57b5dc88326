/* A name is a symbolic link, names/REGISTRY+REPOSITORY/VERSION, whose text is the image's key. A
 * link is read in one call, and replaced whole without a sync. */
#include "store/names.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static void replace_all(char *text, char from, char to)
{
    while ((text = strchr(text, from)))
        *text = to;
}

static char *folder_of(const struct reference *name)
{
    char *folder = xasprintf("names/%s/%s", name->registry, name->repository);

    replace_all(folder + strlen("names/"), '/', '+');
    return folder;
}

static char *path_of(const struct reference *name)
{
    autofree char *folder = folder_of(name);

    return xasprintf("%s/%s", folder, name->version);
}

bool name_look_up(const struct store *store, const struct reference *name, struct digest *image)
{
    autofree char *path = path_of(name);
    autofree char *key = link_read(store->dir, path);

    if (!key || !is_digest_hex(key))
        return false;
    stpcpy(image->hex, key);
    return true;
}

int name_set(const struct store *store, const struct reference *name, const struct digest *image,
             struct error *err)
{
    autofree char *folder = folder_of(name), *path = path_of(name);
    char draft[32] = "drafts/";

    random_hex(strchr(draft, '\0'), 16);
    if (make_directories(store->dir, folder, 0755, err) < 0)
        return -1;
    if (symlinkat(image->hex, store->dir, draft) < 0 ||
        renameat(store->dir, draft, store->dir, path) < 0)
        return fail_errno(err, "cannot record the name %s", reference_short(name).text);
    return 0;
}

int name_remove(const struct store *store, const struct reference *name, struct error *err)
{
    autofree char *folder = folder_of(name), *path = path_of(name);

    if (unlinkat(store->dir, path, 0) < 0 && errno != ENOENT)
        return fail_errno(err, "cannot remove the name %s", reference_short(name).text);
    unlinkat(store->dir, folder, AT_REMOVEDIR);
    return 0;
}

static void read_folder(const struct store *store, char *repository, struct name_list *names)
{
    autofree char *folder = xasprintf("names/%s", repository);
    AUTO(strlist) versions = {};
    struct error ignored; /* the folder goes with its last name */

    directory_list(store->dir, folder, &versions, &ignored);
    strlist_sort(&versions);
    replace_all(repository, '+', '/');
    for (size_t i = 0; i < versions.count; i++) {
        const char *version = versions.items[i];
        autofree char *text =
            xasprintf("%s%c%s", repository, strchr(version, ':') ? '@' : ':', version);
        struct image_name name;

        if (reference_parse(text, &name.reference, &ignored) == 0 &&
            name_look_up(store, &name.reference, &name.image))
            *array_append(names->items, names->count) = name;
    }
}

int name_list_read(const struct store *store, struct name_list *names, struct error *err)
{
    AUTO(strlist) repositories = {};

    if (directory_list(store->dir, "names", &repositories, err) < 0)
        return -1;
    strlist_sort(&repositories);
    for (size_t i = 0; i < repositories.count; i++)
        read_folder(store, repositories.items[i], names);
    return 0;
}

void name_list_clear(struct name_list *names)
{
    free(names->items);
    *names = (struct name_list){};
}

size_t name_list_count(const struct name_list *names, const char *key, bool digests)
{
    size_t count = 0;

    for (size_t i = 0; i < names->count; i++)
        count += equal(names->items[i].image.hex, key) &&
                 reference_is_digest(&names->items[i].reference) == digests;
    return count;
}

bool name_list_has_origin(const struct name_list *names, const char *text, const char *key)
{
    struct reference name;
    struct error ignored;

    if (reference_parse(text, &name, &ignored) < 0)
        return false;
    for (size_t i = 0; i < names->count; i++) {
        const struct reference *other = &names->items[i].reference;
        if (equal(names->items[i].image.hex, key) && reference_is_digest(other) &&
            equal(other->registry, name.registry) && equal(other->repository, name.repository))
            return true;
    }
    return false;
}

char *name_list_describe(const struct name_list *names, const char *key)
{
    const struct reference *best = nullptr;

    for (size_t i = 0; i < names->count; i++)
        if (equal(names->items[i].image.hex, key) && (!best || reference_is_digest(best)))
            best = &names->items[i].reference;
    return best ? xstrdup(reference_short(best).text) : xasprintf("%.12s", key);
}
