#include "doctor/bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

constexpr int MAX_LINKS = 40;
constexpr int MAX_BUNDLE = 256 << 20;

struct bundle {
    struct exam *exam;
    json_object *entries; /* by a path with no links in it: its recorded content, or null */
    struct archive *out;
};

static void bundle_clear(struct bundle *bundle)
{
    json_object_put(bundle->entries);
    archive_write_free(bundle->out);
}

static int open_entry(const struct bundle *bundle, const char *path, struct stat *st)
{
    autoclose int fd = open_without_links(bundle->exam->host.root, path, O_PATH | O_NOFOLLOW, 0);

    return fd >= 0 && fstat(fd, st) == 0 ? take_fd(&fd) : -1;
}

/* Adds everything on the way to `path`, through its links, as far as it exists. */
static void add_way(struct bundle *bundle, const char *path, json_object *content, unsigned links)
{
    autofree char *copy = xstrdup(path);
    const char *reached = "";
    struct stat st;

    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        const char *parent = reached;
        reached = pool_keep(&bundle->exam->report.pool,
                            path_clean(say(bundle->exam, "%s/%s", parent, name)));
        autoclose int fd = *reached ? open_entry(bundle, reached, &st) : -1;
        if (!*reached)
            continue;
        if (fd < 0 && (rest || !content))
            return;
        if (!json_object_object_get_ex(bundle->entries, reached, nullptr))
            json_object_object_add(bundle->entries, reached, nullptr);
        if (fd >= 0 && S_ISLNK(st.st_mode)) {
            autofree char *target = link_read(fd, "");
            if (target && links < MAX_LINKS)
                add_way(bundle,
                        say(bundle->exam, "%s/%s/%s", *target == '/' ? "" : parent, target,
                            rest ? rest : ""),
                        content, links + 1);
            return;
        }
    }
    if (content)
        json_object_object_add(bundle->entries, reached, json_object_get(content));
}

/* A file that was not read keeps only whether it is empty. A device node becomes such a file. */
static bool write_entry(struct bundle *bundle, const char *path, json_object *content)
{
    struct stat st = {.st_mode = 0644};
    autoclose int fd = open_entry(bundle, path, &st);
    autofree char *target = S_ISLNK(st.st_mode) ? link_read(fd, "") : nullptr;
    bool is_file = !target && !S_ISDIR(st.st_mode);
    const char *data = content ? json_object_get_string(content) : "\n";
    size_t size = !is_file  ? 0
                  : content ? (size_t)json_object_get_string_len(content)
                            : st.st_size > 0;
    struct archive_entry *header = archive_entry_new();

    archive_entry_set_pathname(header, path);
    archive_entry_set_filetype(header, is_file ? AE_IFREG : target ? AE_IFLNK : AE_IFDIR);
    archive_entry_set_perm(header, (st.st_mode & 0777) | (is_file ? 0600 : 0700));
    archive_entry_set_mtime(header, st.st_mtime, 0);
    archive_entry_set_symlink(header, target);
    archive_entry_set_size(header, (la_int64_t)size);

    bool written = archive_write_header(bundle->out, header) >= ARCHIVE_WARN &&
                   (size == 0 || archive_write_data(bundle->out, data, size) >= 0);
    archive_entry_free(header);
    return written;
}

int bundle_write(struct exam *exam, const char *path, struct error *err)
{
    autoclose int memory = memfd_create("bundle", MFD_CLOEXEC);
    AUTO(bundle) bundle = {exam, json_object_new_object(), archive_write_new()};
    AUTO(buffer) tar = {};

    json_set_flag(exam->live, "bundle", true);
    json_set_string(exam->live, "gpubox", GPUBOX_VERSION);
    json_set_strings(exam->live, "unread", &exam->unread);
    json_set_string(exam->host.record, LIVE_FACTS, json_pretty(exam->live));
    json_object_object_foreach (exam->host.record, recorded, content)
        add_way(&bundle, recorded, content, 0);

    archive_write_set_format_pax_restricted(bundle.out);
    bool written = archive_write_open_fd(bundle.out, memory) == ARCHIVE_OK;
    json_object_object_foreach (bundle.entries, name, data)
        written = written && write_entry(&bundle, name, data);
    if (archive_write_close(bundle.out) != ARCHIVE_OK || !written)
        return fail(err, EIO, "cannot make the bundle: %s", archive_error_string(bundle.out));
    lseek(memory, 0, SEEK_SET);
    if (fd_read_all(memory, "the bundle", MAX_BUNDLE, &tar, err) < 0)
        return -1;
    return file_write(AT_FDCWD, path, tar.data, tar.size, 0644, err);
}
