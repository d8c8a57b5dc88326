/* A layer's inventory and its record, with a line of "----" between them. It works in the current
 * directory. */
#include "layer/record.h"

#include <fcntl.h>

#include "base/file.h"
#include "fuzz.h"

#define DIVIDER "\n----\n"

static void pack(const char *name, const uint8_t *data, size_t size)
{
    AUTO(zstd_file) file = {};
    struct error err;

    unlink(name);
    MUST(zstd_file_create(&file, AT_FDCWD, name, &err) == 0);
    zstd_file_add(&file, data, size);
    MUST(zstd_file_finish(&file, &err) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *divider = size ? memmem(data, size, DIVIDER, strlen(DIVIDER)) : nullptr;
    autoclose int layer = open(".", O_RDONLY);
    AUTO(inventory) inventory = {};
    struct error err;

    if (!divider)
        return 0;
    MUST(make_directories(layer, TREE, 0700, &err) == 0);
    MUST(file_write(layer, TREE "/a", "content", strlen("content"), 0600, &err) == 0);
    pack(INVENTORY, data, (size_t)(divider - data));
    divider += strlen(DIVIDER);
    pack(RECORD, divider, (size_t)(data + size - divider));
    if (inventory_read(layer, INVENTORY, &inventory, &err) < 0)
        return 0;
    free(inventory_sorted(&inventory));

    autostream struct stream *replay = record_replay(layer, &inventory, size % 2, &err);
    stream_read_all(replay, 1 << 22, nullptr, &err);
    return 0;
}
