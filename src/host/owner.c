#include "host/owner.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "host/host.h"

#define TITLE "gpubox run --name "

constexpr int MAX_PROC_FILE = 1 << 16;
constexpr int MAX_ANCESTORS = 256;

char *supervisor_title(const char *name, const char *image)
{
    return xasprintf(TITLE "%s %s", name, image);
}

/* The start of the file, or null. */
static char *read_about(pid_t pid, const char *name)
{
    autofree char *path = xasprintf("/proc/%d/%s", pid, name), *text = xmalloc(MAX_PROC_FILE);
    autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, text, MAX_PROC_FILE - 1);

    return size < 0 ? nullptr : xstrndup(text, (size_t)size);
}

pid_t parent_of(pid_t pid)
{
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    autofree char *text = read_about(pid, "stat");
    const char *name_end = text ? strrchr(text, ')') : nullptr;

    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, nullptr, 10) : 0;
}

/* The outermost counts, since a process inside can take any title. */
static bool add_container(pid_t pid, json_object *out)
{
    bool found = false;

    for (int left = MAX_ANCESTORS; pid > 1 && left > 0; pid = parent_of(pid), left--) {
        autofree char *title = read_about(pid, "cmdline");
        char *image = title && after_prefix(title, TITLE) ? title + strlen(TITLE) : nullptr;

        if (!image)
            continue;
        json_set_string(out, "container", strsep(&image, " "));
        json_set_string(out, "image", image);
        found = true;
    }
    return found;
}

static void add_engines_container(pid_t pid, json_object *out)
{
    static const char *const marks[][2] = {
        {"/docker-", "docker"}, {"/docker/", "docker"}, {"/libpod-", "podman"}};
    autofree char *groups = read_about(pid, "cgroup");

    for (size_t i = 0; groups && i < LENGTH(marks); i++) {
        const char *mark = strstr(groups, marks[i][0]);
        autofree char *name =
            mark ? xasprintf("%s:%.12s", marks[i][1], mark + strlen(marks[i][0])) : nullptr;

        if (name)
            json_set_string(out, "container", name);
    }
}

void describe_owner(pid_t pid, json_object *out)
{
    autofree char *status = read_about(pid, "status"), *command = read_about(pid, "comm");
    autofree char *uid = status ? field_of(status, "Uid") : nullptr;

    if (!uid || !command)
        return;
    json_set_int(out, "uid", strtol(uid, nullptr, 10));
    json_set_string(out, "command", trim(command));
    if (!add_container(pid, out))
        add_engines_container(pid, out);
}
