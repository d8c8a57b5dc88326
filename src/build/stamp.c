#include "build/stamp.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/tree.h"
#include "stream/digest.h"

/* The option means something on macOS only. */
#define MOUNT_STAMP ",consistency=%.*s"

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

static struct digest digest_of_context(const char *context, const char *path, const char *ignored)
{
    autoclose int root = open(context, O_PATH | O_CLOEXEC);
    autoclose int mounted = open_in_root(root, path, O_PATH, 0);
    autofree char *facts = xasprintf("%s %s", digest_of_tree(mounted).hex, ignored);

    return digest_of(facts, strlen(facts));
}

/* Returns the copy's index. */
static size_t add_copy(struct dockerfile *file, const char *path)
{
    autofree char *clean = path_clean(path), *absolute = xasprintf("/%s", clean);
    autojson json_object *name = json_object_new_string(absolute);
    autofree char *copy = xasprintf("COPY [%s, %s]", json_compact(name), json_compact(name));

    strlist_add(&file->copies, copy);
    return file->copies.count - 1;
}

void stamp_mounts(struct dockerfile *file, const char *context, const char *ignored)
{
    for (size_t i = 0; i < file->source_count; i++) {
        struct source *source = &file->sources[i];
        struct digest stamp;

        if (!source->is_mounts_end || !file->stages[source->owner].is_needed)
            continue;
        if (source->path) {
            stamp = digest_of_context(context, source->path, ignored);
            source->alias = xasprintf(",from=" COPY_STAGE MOUNT_STAMP, add_copy(file, source->path),
                                      STAMP_DIGITS, stamp.hex);
        } else {
            random_hex(stamp.hex, STAMP_DIGITS);
            source->alias = xasprintf(MOUNT_STAMP, STAMP_DIGITS, stamp.hex);
        }
    }
}

static void stamp_instruction(struct instruction *instruction, const struct strlist *values)
{
    AUTO(buffer) used = {};

    for (size_t i = 0; i < values->count; i++) {
        autofree char *name = xstrndup(values->items[i], strcspn(values->items[i], "="));

        if (strstr(instruction->arguments, name))
            buffer_add(&used, values->items[i], strlen(values->items[i]) + 1);
    }
    if (used.size == 0)
        return;

    /* Buildah passes over the flags of these instructions. */
    autofree char *plain = instruction->arguments;
    instruction->arguments =
        xasprintf("--args=%.*s %s", STAMP_DIGITS, digest_of(used.data, used.size).hex, plain);
}

void stamp_arguments(struct dockerfile *file)
{
    for (size_t i = 0; i < file->instructions.count; i++) {
        struct instruction *instruction = &file->instructions.items[i];

        if (is_one_of(instruction->keyword, "env expose label stopsignal user volume workdir") &&
            strchr(instruction->arguments, '$'))
            stamp_instruction(instruction, &file->values);
    }
}
