/* Images in the store, keyed by the digest of their manifest. */
#pragma once

#include "base/json.h"
#include "base/tree.h"
#include "store/reference.h"
#include "store/store.h"

#define IMAGE_DESCRIPTION "image.json"

constexpr int MAX_DOCUMENT = 16 << 20; /* a manifest, an index or a config */
constexpr int SHORT_ID = 12;

struct image {
    struct digest key;
    struct digest id;      /* Docker's image id: the digest of the config */
    struct strlist layers; /* the keys of the manifest's layers, the lowest first */
    struct strlist stack;  /* the layers to mount, with fix-ups and no repeats, the lowest first */
    uint64_t size;         /* of the layers' tars */
    json_object *summary;  /* the config's "config", "created", "os", "architecture", "variant" */
};

/* Reads an image's description, whether or not its layers are whole. */
int image_read(const struct store *store, const char *key, struct image *image, struct error *err);
/* The same by a name, or by the start of an id or a key. ENOENT if there is no such image. */
int image_find(const struct store *store, const char *text, struct image *image, struct error *err);
/* Appends "manifest.json" or "config.json", byte for byte as it came, to `out`. */
int image_read_document(const struct store *store, const struct image *image, const char *name,
                        struct buffer *out, struct error *err);
/* Writes the description into the directory of a new image. */
int image_write(int dir, const struct image *image, struct error *err);
bool image_uses_layer(const struct image *image, const char *key);
void image_clear(struct image *image);

/* An image's files, kept from deletion while this is open. */
struct image_files {
    struct tree tree;
    int *held; /* the layers of `tree` */
    size_t held_count;
    bool synced;
};

/* EUCLEAN if a part is missing, damaged, or was not yet on the disk when the power failed. */
int image_open_files(const struct store *store, const struct image *image,
                     struct image_files *files, struct error *err);
/* The same for any layers, the lowest first. */
int layers_open_files(const struct store *store, const struct strlist *stack,
                      struct image_files *files, struct error *err);
void image_files_clear(struct image_files *files);

struct image_list {
    struct image *items;
    size_t count;
    struct strlist unreadable; /* the keys of those whose description is damaged */
};

/* Every image, the newest first. */
int image_list_read(const struct store *store, struct image_list *images, struct error *err);
/* Appends the keys of the images whose id starts with `text`, or whose key does with 12 digits or
 * more. */
void image_list_match(const struct image_list *images, const char *text, struct strlist *keys);
void image_list_clear(struct image_list *images);
