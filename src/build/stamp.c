#include "build/stamp.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "stream/digest.h"

constexpr int MAX_READ = 1 << 20; /* a larger file goes by its size and times */
constexpr int STAMP_DIGITS = 16;

/* `file` is an O_PATH descriptor, or -1. */
static struct digest digest_of_tree(int file)
{
    AUTO(buffer) facts = {};
    AUTO(strlist) names = {};
    autofree char *target = link_read(file, "");
    struct error ignored;
    struct stat st = {};

    fstat(file, &st);
    buffer_printf(&facts, "%o %s\n", st.st_mode, target ? target : "");
    if (S_ISDIR(st.st_mode)) {
        directory_list(file, ".", &names, &ignored);
    } else if (S_ISREG(st.st_mode) &&
               (st.st_size > MAX_READ ||
                file_read(AT_FDCWD, fd_path(file).text, MAX_READ, &facts, &ignored) < 0)) {
        buffer_add(&facts, &st.st_size, sizeof st.st_size);
        buffer_add(&facts, &st.st_ctim, sizeof st.st_ctim);
    }
    strlist_sort(&names);
    for (size_t i = 0; i < names.count; i++) {
        autoclose int inner = open_without_links(file, names.items[i], O_PATH | O_NOFOLLOW, 0);
        buffer_printf(&facts, "%s/%s", names.items[i], digest_of_tree(inner).hex);
    }
    return digest_of(facts.data, facts.size);
}

void stamp_mounts(struct dockerfile *file, const char *context)
{
    autoclose int root = open(context, O_PATH | O_CLOEXEC);

    for (size_t i = 0; i < file->source_count; i++) {
        struct source *source = &file->sources[i];
        struct digest stamp;

        if (!source->is_mounts_end || !file->stages[source->owner].is_needed)
            continue;

        autoclose int mounted = source->path ? open_in_root(root, source->path, O_PATH, 0) : -1;
        if (source->path)
            stamp = digest_of_tree(mounted);
        else
            random_hex(stamp.hex, STAMP_DIGITS);
        /* The option means something on macOS only. */
        source->alias = xasprintf(",consistency=%.*s", STAMP_DIGITS, stamp.hex);
    }
}
