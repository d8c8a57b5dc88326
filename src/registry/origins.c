/* Each line of a layer's list is "DIFF_ID DIGEST SIZE COMPRESSION REGISTRY/REPOSITORY". It is only
 * a hint: a line that a crash has cut is passed over, and the registry is asked in any case. */
#include "registry/origins.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "store/item.h"

#define PUSHED "pushed"

static void read_lines(int layer, struct strlist *lines)
{
    AUTO(buffer) text = {};
    struct error ignored;

    if (file_read(layer, PUSHED, MAX_DOCUMENT, &text, &ignored) == 0 && text.size > 0)
        strlist_split(lines, text.data, "\n");
}

static bool parse(const char *line, const char *diff_id, struct origin *origin)
{
    AUTO(strlist) fields = {};
    struct error ignored;

    strlist_split(&fields, line, " ");
    return fields.count == 5 && equal(fields.items[0], diff_id) &&
           digest_parse(fields.items[1], &origin->blob.digest, &ignored) == 0 &&
           parse_number(fields.items[2], INT64_MAX, &origin->blob.size) &&
           (origin->blob.compression = compression_named(fields.items[3])) &&
           reference_parse(fields.items[4], &origin->place, &ignored) == 0;
}

void origins_read(const struct store *store, const char *key, const char *diff_id,
                  struct origin_list *origins)
{
    autoclose int layer = item_hold(store, LAYERS, key);
    AUTO(strlist) lines = {};
    struct origin origin;

    read_lines(layer, &lines);
    for (size_t i = lines.count; i-- > 0;)
        if (parse(lines.items[i], diff_id, &origin))
            *array_append(origins->items, origins->count) = origin;
}

void origin_note(const struct store *store, const char *key, const char *diff_id,
                 const struct origin *origin)
{
    autofree char *line =
        xasprintf("%s " DIGEST_PREFIX "%s %llu %s %s/%s", diff_id, origin->blob.digest.hex,
                  (unsigned long long)origin->blob.size, compression_name(origin->blob.compression),
                  origin->place.registry, origin->place.repository);
    autoclose int layer = item_hold(store, LAYERS, key);
    AUTO(strlist) lines = {};

    read_lines(layer, &lines);
    if (strlist_contains(&lines, line))
        return;

    autoclose int file = openat(layer, PUSHED, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0)
        dprintf(file, "\n%s", line);
}

void origin_list_clear(struct origin_list *origins)
{
    free(origins->items);
    *origins = (struct origin_list){};
}
