#include <stdio.h>

#include "base/cleanup.h"
#include "cli/command.h"
#include "cli/listing.h"
#include "cli/output.h"
#include "store/collect.h"
#include "store/item.h"

static int untag(const struct store *store, const struct reference *name, struct error *err)
{
    if (name_remove(store, name, err) < 0)
        return -1;
    printf("Untagged: %s\n", reference_short(name).text);
    return 0;
}

/* Takes all names off an image, and deletes it unless a container needs it. */
static int remove_image(const struct listing *listing, const char *key, bool force,
                        struct error *err)
{
    const struct container *user = container_using_image(&listing->containers, key);
    AUTO(image) image = {};
    bool readable = image_read(&listing->store, key, &image, err) == 0;

    if (user && !force)
        return fail(err, EBUSY, "the container %s uses it; remove that first, with 'gpubox rm'",
                    container_name(user));
    for (size_t i = 0; i < listing->names.count; i++) {
        const struct image_name *name = &listing->names.items[i];
        if (equal(name->image.hex, key) && !reference_is_digest(&name->reference) &&
            untag(&listing->store, &name->reference, err) < 0)
            return -1;
    }
    if (user) {
        print_notice("its files stay for the container %s", container_name(user));
        return 0;
    }
    strlist_extend(&image.layers, &image.stack);
    if (collect_image(&listing->store, key, &listing->names, err) < 0 ||
        collect_layers(&listing->store, &image.layers, err) < 0)
        return -1;
    printf("Deleted: sha256:%s\n", readable ? image.id.hex : key);
    return 0;
}

static int remove_by_id(const struct listing *listing, const char *text, bool force,
                        struct error *err)
{
    AUTO(strlist) keys = {};
    AUTO(image) first = {};

    if (image_match_id(&listing->store, text, &keys, err) < 0 ||
        image_find(&listing->store, keys.count ? keys.items[0] : text, &first, err) < 0)
        return -1;
    /* One image may be here twice: as it was pulled, and as it was saved and loaded. */
    for (size_t i = 0; i < keys.count; i++) {
        AUTO(image) image = {};
        if (image_read(&listing->store, keys.items[i], &image, err) < 0)
            return -1;
        if (!equal(image.id.hex, first.id.hex))
            return fail(err, EINVAL, "it fits several images; give more of the id");
        if (!force && name_list_count(&listing->names, keys.items[i], false) > 1)
            return fail(err, EBUSY, "it has several names; remove them one by one, or use -f");
    }
    for (size_t i = 0; i < keys.count; i++)
        if (remove_image(listing, keys.items[i], force, err) < 0)
            return -1;
    return 0;
}

static int remove_one(const char *text, bool force, struct error *err)
{
    AUTO(listing) listing = {};
    struct reference name;
    struct digest key;
    struct error ignored;

    if (listing_open(&listing, LOCK_EX, err) < 0)
        return -1;
    if (reference_parse(text, &name, &ignored) < 0 || !name_look_up(&listing.store, &name, &key))
        return remove_by_id(&listing, text, force, err);
    if (name_list_count(&listing.names, key.hex, false) > (reference_is_digest(&name) ? 0 : 1))
        return untag(&listing.store, &name, err);
    return remove_image(&listing, key.hex, force, err);
}

static int remove_images(const struct arguments *args, struct error *err)
{
    AUTO(store) store = {};
    int status = 0;

    if (store_open(&store, err) < 0)
        return -1;
    for (size_t i = 0; i < args->operands.count; i++) {
        if (remove_one(args->operands.items[i], option_is_set(args, "force"), err) < 0) {
            print_notice("cannot remove %s: %s", args->operands.items[i], err->text);
            status = EXIT_FAILURE;
        }
    }
    store_settle_later(&store, false);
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
