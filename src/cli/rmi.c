#include <stdio.h>

#include "base/cleanup.h"
#include "cli/command.h"
#include "cli/listing.h"
#include "cli/output.h"
#include "store/collect.h"
#include "store/item.h"
#include "store/shared.h"

struct removal {
    struct listing listing; /* read once; what has gone since has an empty key in it */
    bool force;
    struct strlist layers; /* of the images that have gone */
};

static void removal_clear(struct removal *removal)
{
    listing_clear(&removal->listing);
    strlist_clear(&removal->layers);
}

static int untag(const struct store *store, struct image_name *name, struct error *err)
{
    if (name_remove(store, &name->reference, err) < 0)
        return -1;
    printf("Untagged: %s\n", reference_short(&name->reference).text);
    *name->image.hex = '\0';
    return 0;
}

static void forget(struct listing *listing, const char *key)
{
    for (size_t i = 0; i < listing->images.count; i++)
        if (equal(listing->images.items[i].key.hex, key))
            image_clear(&listing->images.items[i]);
    for (size_t i = 0; i < listing->names.count; i++)
        if (equal(listing->names.items[i].image.hex, key))
            *listing->names.items[i].image.hex = '\0';
}

/* Takes all names off an image, and deletes it unless a container needs it. */
static int remove_image(struct removal *removal, const char *key, struct error *err)
{
    struct listing *listing = &removal->listing;
    const struct container *user = container_using_image(&listing->containers, key);
    AUTO(image) image = {};
    bool readable = image_read(&listing->store, key, &image, err) == 0;

    if (user && !removal->force)
        return fail(err, EBUSY, "the container %s uses it; remove that first, with 'gpubox rm'",
                    container_name(user));
    for (size_t i = 0; i < listing->names.count; i++) {
        struct image_name *name = &listing->names.items[i];
        if (equal(name->image.hex, key) && !reference_is_digest(&name->reference) &&
            untag(&listing->store, name, err) < 0)
            return -1;
    }
    if (user) {
        print_notice("its files stay for the container %s", container_name(user));
        return 0;
    }
    if (collect_image(&listing->store, key, &listing->names, err) < 0)
        return -1;
    forget(listing, key);
    strlist_extend(&removal->layers, &image.layers);
    strlist_extend(&removal->layers, &image.stack);
    printf("Deleted: sha256:%s\n", readable ? image.id.hex : key);
    return 0;
}

static bool is_shared(const char *text)
{
    AUTO(store) shared = {};
    AUTO(image) image = {};

    return shared_store_open(&shared) && image_find(&shared, text, &image, &(struct error){}) == 0;
}

static int remove_by_id(struct removal *removal, const char *text, struct error *err)
{
    const struct listing *listing = &removal->listing;
    AUTO(strlist) keys = {};
    AUTO(image) first = {};

    image_list_match(&listing->images, text, &keys);
    if (image_find(&listing->store, keys.count ? keys.items[0] : text, &first, err) < 0)
        return is_shared(text)
                   ? fail(err, EPERM, "it is shared; 'sudo gpubox share --remove' removes it")
                   : -1;
    /* One image may be here twice: as it was pulled, and as it was saved and loaded. */
    for (size_t i = 0; i < keys.count; i++) {
        AUTO(image) image = {};
        if (image_read(&listing->store, keys.items[i], &image, err) < 0)
            return -1;
        if (!equal(image.id.hex, first.id.hex))
            return fail(err, EINVAL, "it fits several images; give more of the id");
        if (!removal->force && name_list_count(&listing->names, keys.items[i], false) > 1)
            return fail(err, EBUSY, "it has several names; remove them one by one, or use -f");
    }
    for (size_t i = 0; i < keys.count; i++)
        if (remove_image(removal, keys.items[i], err) < 0)
            return -1;
    return 0;
}

static struct image_name *find_name(const struct name_list *names, const char *text)
{
    struct reference wanted;
    struct error ignored;

    if (reference_parse(text, &wanted, &ignored) < 0)
        return nullptr;
    for (size_t i = 0; i < names->count; i++) {
        const struct reference *name = &names->items[i].reference;

        if (*names->items[i].image.hex && equal(name->repository, wanted.repository) &&
            equal(name->version, wanted.version) && equal(name->registry, wanted.registry))
            return &names->items[i];
    }
    return nullptr;
}

static int remove_one(struct removal *removal, const char *text, struct error *err)
{
    const struct listing *listing = &removal->listing;
    struct image_name *name = find_name(&listing->names, text);

    if (!name)
        return remove_by_id(removal, text, err);

    struct digest key = name->image;
    if (name_list_count(&listing->names, key.hex, false) >
        (reference_is_digest(&name->reference) ? 0 : 1))
        return untag(&listing->store, name, err);
    return remove_image(removal, key.hex, err);
}

static int remove_images(const struct arguments *args, struct error *err)
{
    AUTO(removal) removal = {.force = option_is_set(args, "force")};
    int status = 0;

    if (listing_open(&removal.listing, LOCK_EX, err) < 0)
        return -1;
    for (size_t i = 0; i < args->operands.count; i++) {
        if (remove_one(&removal, args->operands.items[i], err) < 0) {
            print_notice("cannot remove %s: %s", args->operands.items[i], err->text);
            status = EXIT_FAILURE;
        }
    }
    if (collect_layers(&removal.listing.store, &removal.layers, err) < 0)
        return -1;
    listing_unlock(&removal.listing);
    store_settle_later(&removal.listing.store, false);
    return status;
}

const struct command rmi_command = {
    .usage = "IMAGE...",
    .description = "An image goes with its last tag. The command returns at once, and the files\n"
                   "are deleted in the background. What a container uses is never deleted.\n",
    .examples = "gpubox rmi pytorch/pytorch:2.1.0-cuda12.1-cudnn8-runtime\n",
    .options =
        (const struct option_spec[]){
            {"force", 'f', nullptr, "Take off every name, even if a container uses the image"},
            {},
        },
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .run = remove_images,
};
