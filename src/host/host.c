#include "host/host.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

constexpr int MAX_FILE = 16 << 20;

int host_open(struct host *host, const char *sysroot, struct error *err)
{
    int root = open(sysroot ? sysroot : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (root < 0)
        return fail_errno(err, "cannot open the sysroot %s", sysroot ? sysroot : "/");
    *host =
        (struct host){true, root, !sysroot, !sysroot || equal(getenv("GPUBOX_SYSROOT_RUN"), "1")};
    return 0;
}

void host_clear(struct host *host)
{
    if (host->is_open)
        close_fd(&host->root);
    host->is_open = false;
}

void host_record(const struct host *host, const char *path, const char *data, size_t size)
{
    if (host->record && (data || !json_object_object_get_ex(host->record, path, nullptr)))
        json_object_object_add(host->record, path,
                               data ? json_object_new_string_len(data, (int)size) : nullptr);
}

bool host_read(const struct host *host, const char *path, struct buffer *out)
{
    autoclose int fd = open_in_root(host->root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    struct error ignored;

    if (fd < 0 || fd_read_all(fd, path, MAX_FILE, out, &ignored) < 0)
        return false;
    host_record(host, path, out->data, out->size);
    return true;
}

char *host_text(const struct host *host, const char *path)
{
    AUTO(buffer) text = {};

    return host_read(host, path, &text) ? xstrdup(trim(text.data)) : nullptr;
}

bool host_stat(const struct host *host, const char *path, struct stat *st)
{
    host_record(host, path, nullptr, 0);
    if (host->is_real)
        return stat(path, st) == 0;

    autoclose int fd = open_in_root(host->root, path, O_PATH, 0);
    return fd >= 0 && fstat(fd, st) == 0;
}

bool host_has(const struct host *host, const char *path)
{
    struct stat st;

    return host_stat(host, path, &st);
}

bool host_may_use(const struct host *host, const char *path)
{
    autofree char *located = host_locate(host, path);

    return located && access(located, R_OK | W_OK) == 0;
}

void host_list(const struct host *host, const char *path, struct strlist *names)
{
    autoclose int dir = open_in_root(host->root, path, O_PATH | O_DIRECTORY, 0);
    struct error ignored;

    if (dir >= 0)
        directory_list(dir, ".", names, &ignored);
    strlist_sort(names);
    host_record(host, path, nullptr, 0);
    for (size_t i = 0; host->record && i < names->count; i++) {
        autofree char *inner = path_join(path, names->items[i]);
        host_record(host, inner, nullptr, 0);
    }
}

char *host_locate(const struct host *host, const char *path)
{
    if (host->is_real)
        return access(path, F_OK) == 0 ? xstrdup(path) : nullptr;

    autoclose int fd = open_in_root(host->root, path, O_PATH, 0);
    return fd < 0 ? nullptr : link_read(AT_FDCWD, fd_path(fd).text);
}

char *field_of(const char *text, const char *key)
{
    for (const char *line = text; line; line = strchr(line, '\n')) {
        const char *rest = after_prefix(line += *line == '\n', key);

        if (rest && *rest == ':') {
            autofree char *value = xstrndup(rest + 1, strcspn(rest + 1, "\n"));
            return xstrdup(trim(value));
        }
    }
    return nullptr;
}
