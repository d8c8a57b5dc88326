#include "layer/verify.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "layer/layer.h"
#include "layer/record.h"
#include "stream/crc.h"
#include "stream/digest.h"
#include "stream/queue.h"

static const char *check_content(int found, const struct entry *entry)
{
    autoclose int fd = open(fd_path(found).text, O_RDONLY | O_CLOEXEC);
    autostream struct stream *content = stream_from_range(fd, 0, entry->size);
    uint64_t left = entry->size;
    uint32_t checksum = 0;
    struct chunk *chunk;
    struct error ignored;

    while (content->read(content, &chunk, &ignored) > 0) {
        checksum ^= checksum_of_piece(chunk->data, chunk->size, left -= chunk->size);
        chunk_release(chunk);
    }
    if (left > 0)
        return "it cannot be read";
    return checksum == entry->checksum ? nullptr : "its content has changed";
}

static bool has_kind(const struct entry *entry, const struct stat *st)
{
    if (entry_is_file(entry) || entry_is_directory(entry))
        return entry_is_file(entry) ? S_ISREG(st->st_mode) : S_ISDIR(st->st_mode);
    if (entry->kind == ENTRY_SYMLINK || entry->kind == ENTRY_FIFO)
        return entry->kind == ENTRY_SYMLINK ? S_ISLNK(st->st_mode) : S_ISFIFO(st->st_mode);
    return is_whiteout(st) == (entry->kind == ENTRY_WHITEOUT);
}

/* What is wrong with an entry, or null. */
static const char *check_entry(int layer, const struct entry *entry)
{
    autoclose int fd = entry_open(layer, entry, O_PATH);
    struct stat st;

    if (fd < 0 || fstat(fd, &st) < 0)
        return errno == EACCES ? "it cannot be read" : "it is missing";
    if (!has_kind(entry, &st))
        return "its type has changed";
    if (entry->kind == ENTRY_SYMLINK) {
        autofree char *target = link_read(fd, "");
        bool same = target && checksum_of_piece(target, strlen(target), 0) == entry->checksum;
        return same ? nullptr : "its target has changed";
    }
    if (entry->kind == ENTRY_HARD_LINK || entry->kind == ENTRY_WHITEOUT)
        return nullptr;
    if ((st.st_mode & 07777) != entry->mode)
        return "its mode has changed";
    if (!entry_is_file(entry))
        return nullptr;
    return (uint64_t)st.st_size == entry->size ? check_content(fd, entry) : "its size has changed";
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void find_strays(int layer, const char *path, const struct strlist *known,
                        struct strlist *problems)
{
    autofree char *in_layer = path_join(TREE, path);
    autoclose int dir = open_without_links(layer, in_layer, O_PATH | O_DIRECTORY, 0);
    AUTO(strlist) names = {};
    struct error ignored; /* check_entry() reports it */

    directory_list(dir, ".", &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        autofree char *child = path_join(path, names.items[i]);
        if (!known->count ||
            !bsearch(&child, known->items, known->count, sizeof child, compare_strings))
            strlist_adopt(problems, xasprintf("/%s: it does not belong to the layer", child));
    }
}

static void check_files(int layer, const struct inventory *inventory, struct strlist *problems)
{
    AUTO(strlist) known = {};

    for (size_t i = 0; i < inventory->count; i++) {
        const struct entry *entry = inventory->items[i];
        const char *problem = entry->kind == ENTRY_VOID ? nullptr : check_entry(layer, entry);

        if (problem)
            strlist_adopt(problems, xasprintf("/%s: %s", entry->path, problem));
        if (entry->kind != ENTRY_VOID && entry->kind != ENTRY_DISPLACED_FILE)
            strlist_add(&known, entry->path);
    }
    strlist_sort(&known);
    find_strays(layer, "", &known, problems);
    for (size_t i = 0; i < inventory->count; i++)
        if (entry_is_directory(inventory->items[i]))
            find_strays(layer, inventory->items[i]->path, &known, problems);
}

static int verify(int layer, struct strlist *problems, struct digest *diff_id, struct error *err)
{
    AUTO(inventory) inventory = {};
    struct layer_facts facts;
    size_t known = problems->count;

    if (layer_read_facts(layer, &facts, err) < 0 ||
        inventory_read(layer, INVENTORY, &inventory, err) < 0)
        return -1;
    check_files(layer, &inventory, problems);
    if (problems->count > known || facts.is_fixup)
        return 0;

    struct stream *tar = record_replay(layer, &inventory, false, err);
    if (!tar)
        return -1;

    autostream struct stream *hashed = stream_with_digest(stream_in_thread(tar, 4), diff_id);
    return stream_read_all(hashed, UNKNOWN_SIZE, nullptr, err);
}

void layer_verify(int layer, struct strlist *problems, struct digest *diff_id)
{
    struct error err;

    *diff_id = (struct digest){""};
    if (verify(layer, problems, diff_id, &err) < 0)
        strlist_add(problems, err.text);
}

void layers_mark_mended(const struct store *store, const char *except)
{
    AUTO(strlist) keys = {};
    struct error ignored;

    directory_list(store->dir, LAYERS, &keys, &ignored);
    for (size_t i = 0; i < keys.count; i++) {
        autoclose int layer = item_hold_unchecked(store, LAYERS, keys.items[i]);
        AUTO(strlist) problems = {};
        struct digest diff_id;

        if (layer < 0 || item_is_marked(layer) || equal(keys.items[i], except))
            continue;
        layer_verify(layer, &problems, &diff_id);
        if (problems.count == 0)
            item_mark(layer, &ignored);
    }
}
