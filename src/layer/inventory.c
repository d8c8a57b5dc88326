/* The file is zstd around records of the form "KIND MODE SIZE CHECKSUM PATH" and a NUL. */
#include "layer/inventory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "base/tree.h"
#include "stream/zstd.h"

struct entry *inventory_add(struct inventory *inventory, enum entry_kind kind, char *path)
{
    struct entry *entry = xcalloc(1, sizeof *entry);

    entry->kind = (char)kind;
    entry->path = path;
    return *array_append(inventory->items, inventory->count) = entry;
}

int inventory_write(const struct inventory *inventory, bool (*wanted)(const struct entry *),
                    int layer, const char *name, struct error *err)
{
    AUTO(zstd_file) file = {};

    if (zstd_file_create(&file, layer, name, err) < 0)
        return -1;
    for (size_t i = 0; i < inventory->count; i++) {
        const struct entry *entry = inventory->items[i];
        char fields[64];

        if (wanted && !wanted(entry))
            continue;
        snprintf(fields, sizeof fields, "%c %o %" PRIu64 " %x ", entry->kind, entry->mode,
                 entry->size, entry->checksum);
        zstd_file_add(&file, fields, strlen(fields));
        zstd_file_add(&file, entry->path, strlen(entry->path) + 1);
    }
    return zstd_file_finish(&file, err);
}

static bool parse_entry(char *text, struct inventory *inventory)
{
    char kind = *text, *rest;

    if (!kind)
        return false;

    uint16_t mode = (uint16_t)strtoul(text + 1, &rest, 8);
    uint64_t size = strtoull(rest, &rest, 10);
    uint32_t checksum = (uint32_t)strtoul(rest, &rest, 16);
    if (*rest != ' ')
        return false;

    struct entry *entry = inventory_add(inventory, (enum entry_kind)kind, xstrdup(rest + 1));
    entry->mode = mode;
    entry->size = size;
    entry->checksum = checksum;
    return true;
}

int inventory_read(int layer, const char *name, struct inventory *inventory, struct error *err)
{
    autoclose int fd = openat(layer, name, O_RDONLY | O_CLOEXEC);
    autostream struct stream *stream = stream_from_zstd(stream_from_pipe(fd));
    AUTO(buffer) text = {};

    if (fd < 0)
        return fail_errno(err, "cannot open the layer's %s", name);
    if (stream_read_all(stream, UNKNOWN_SIZE, &text, err) < 0)
        return fail_within(err, "the layer's %s", name);
    for (size_t offset = 0; offset < text.size; offset += strlen(text.data + offset) + 1)
        if (!parse_entry(text.data + offset, inventory))
            return fail(err, EBADMSG, "the layer's %s is damaged", name);
    return 0;
}

void inventory_clear(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        free(inventory->items[i]->path);
        free(inventory->items[i]);
    }
    free(inventory->items);
    *inventory = (struct inventory){};
}

static int by_path_and_place(const void *a, const void *b)
{
    struct entry *const *first = *(struct entry * *const *)a;
    struct entry *const *second = *(struct entry * *const *)b;
    int order = strcmp((*first)->path, (*second)->path);

    return order ? order : (first > second) - (first < second);
}

struct entry **inventory_sorted(const struct inventory *inventory)
{
    autofree struct entry ***places = xcalloc(inventory->count + 1, sizeof *places);
    struct entry **sorted = xcalloc(inventory->count + 1, sizeof *sorted);

    for (size_t i = 0; i < inventory->count; i++)
        places[i] = &inventory->items[i];
    qsort(places, inventory->count, sizeof *places, by_path_and_place);
    for (size_t i = 0; i < inventory->count; i++)
        sorted[i] = *places[i];
    return sorted;
}

bool entry_is_file(const struct entry *entry)
{
    return entry->kind == ENTRY_FILE || entry->kind == ENTRY_DISPLACED_FILE;
}

bool entry_is_directory(const struct entry *entry)
{
    return entry->kind == ENTRY_DIRECTORY || entry->kind == ENTRY_IMPLIED;
}

int entry_open(int layer, const struct entry *entry, int flags)
{
    autofree char *path =
        path_join(entry->kind == ENTRY_DISPLACED_FILE ? DISPLACED : TREE, entry->path);

    /* Were a FIFO in its place, a plain open would hang. */
    return open_without_links(layer, path, flags | O_NOFOLLOW | (flags & O_PATH ? 0 : O_NONBLOCK),
                              0);
}
