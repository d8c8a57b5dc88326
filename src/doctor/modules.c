#include "doctor/modules.h"

#include <archive.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/elf.h"
#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"

constexpr int MAX_DEPTH = 4;
constexpr int QUICK_BYTES = 256 << 10;
constexpr int MAX_MODULE = 512 << 20;

const char *modules_folder(struct exam *exam)
{
    return exists(exam, "/lib/modules") ? "/lib/modules" : "/usr/lib/modules";
}

/* The module's name if the file is that part of the driver, or null. */
static const char *name_of(struct exam *exam, const char *path, const char *part)
{
    const char *file = path_name(path), *suffix = strstr(file, ".ko");
    char *name = suffix && is_one_of(suffix, ".ko .ko.xz .ko.zst .ko.gz")
                     ? say(exam, "%.*s", (int)(suffix - file), file)
                     : nullptr;

    for (char *next = name; next && (next = strchr(next, '_'));)
        *next = '-';
    FOR_EACH (stem, split(exam,
                          name ? "nvidia nvidia-current nvidia-current-open nvidia-tesla "
                                 "nvidia-tesla-[0-9][0-9][0-9] nvidia-legacy-[0-9]??xx"
                               : nullptr,
                          " "))
        if (fnmatch(say(exam, "%s%s", stem, part), name, 0) == 0)
            return name;
    return nullptr;
}

/* Of the kernel's own tree, only the few folders where packages put the driver are searched. */
static const char *search(struct exam *exam, const char *folder, const char *part, unsigned depth)
{
    FOR_EACH (name, names_in(exam, "%s", folder)) {
        const char *path = say(exam, "%s/%s", folder, name), *inner = nullptr;
        bool is_kernels = ends_with(folder, "/kernel") || ends_with(folder, "/kernel/drivers");

        if (name_of(exam, name, part) && exists(exam, "%s", path))
            return path;
        if (depth < MAX_DEPTH && !strstr(name, ".ko") && !after_prefix(name, "modules.") &&
            !is_one_of(name, "build source vdso fbdev backlight") &&
            (!is_kernels || is_one_of(name, "drivers video") || after_prefix(name, "nvidia")))
            inner = search(exam, path, part, depth + 1);
        if (inner)
            return inner;
    }
    return nullptr;
}

struct module module_find(struct exam *exam, const char *kernel, const char *part)
{
    const char *folder = say(exam, "%s/%s", modules_folder(exam), kernel);
    char **listed = lines_about(exam, say(exam, "%s/modules.dep", folder), MODULES_OF_INTEREST);

    for (char **line = listed; line && *line; line++) {
        const char *path =
            say(exam, "%s/%.*s", **line == '/' ? "" : folder, (int)strcspn(*line, ":"), *line);
        if (name_of(exam, path, part) && exists(exam, "%s", path))
            return (struct module){path, name_of(exam, path, part)};
    }

    const char *path = search(exam, folder, part, 0);
    return (struct module){path, path ? name_of(exam, path, part) : nullptr, path && listed};
}

/* Returns a file in memory. */
static int unpack(int packed)
{
    struct archive *archive = archive_read_new();
    struct archive_entry *entry;
    int plain = memfd_create("module", MFD_CLOEXEC);
    const void *data;
    la_int64_t offset;
    size_t size;

    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_raw(archive);
    if (archive_read_open_fd(archive, packed, 1 << 16) == ARCHIVE_OK &&
        archive_read_next_header(archive, &entry) == ARCHIVE_OK)
        while (archive_read_data_block(archive, &data, &size, &offset) == ARCHIVE_OK &&
               offset < MAX_MODULE && fd_write_all(plain, data, size) == 0)
            continue;
    archive_read_free(archive);
    return plain;
}

/* "KEY=VALUE" strings. In a bundle, a module is only these. */
static void read_info(int fd, struct buffer *info)
{
    AUTO(elf) elf = {};
    enum elf_state state = elf_open(&elf, fd);
    const Elf64_Shdr *section = elf_section(&elf, ".modinfo");

    if (section)
        elf_read(&elf, section->sh_offset, section->sh_size, info);
    else if (state == ELF_OTHER && elf.size < QUICK_BYTES)
        elf_read(&elf, 0, elf.size, info);
}

static const char *version_by_dkms(struct exam *exam, const char *kernel)
{
    FOR_EACH (package, names_in(exam, "/var/lib/dkms"))
        FOR_EACH (name, after_prefix(package, "nvidia") && !strstr(package, "-fs")
                            ? names_in(exam, "/var/lib/dkms/%s", package)
                            : split(exam, nullptr, ""))
            if (after_prefix(name, say(exam, "kernel-%s-", kernel)))
                return *split(exam, link_text(exam, "/var/lib/dkms/%s/%s", package, name), "/");
    return nullptr;
}

void module_read_info(struct exam *exam, struct module *module, const char *kernel, bool thorough)
{
    if (!module->path)
        return;

    autoclose int file = open_in_root(exam->host.root, module->path, O_RDONLY | O_NONBLOCK, 0);
    bool is_packed = !ends_with(module->path, ".ko");
    autoclose int plain = is_packed && (thorough || lseek(file, 0, SEEK_END) < QUICK_BYTES) &&
                                  !lseek(file, 0, SEEK_SET)
                              ? unpack(file)
                              : -1;
    AUTO(buffer) info = {};
    AUTO(buffer) kept = {};

    read_info(is_packed ? plain : file, &info);
    for (size_t at = 0; at < info.size; at += strcspn(info.data + at, "\n") + 1) {
        const char *line = say(exam, "%.*s", (int)strcspn(info.data + at, "\n"), info.data + at);
        const char *value;

        if ((value = after_prefix(line, "version=")))
            module->version = value;
        else if ((value = after_prefix(line, "license=")))
            module->licence = value;
        else if ((value = after_prefix(line, "vermagic=")))
            module->built_for = *split(exam, value, " ");
        if (value)
            buffer_printf(&kept, "%s\n", line);
    }
    host_record(&exam->host, module->path, kept.data, kept.size);
    if (!module->version)
        module->version = version_by_dkms(exam, kernel);
}

const char *modprobe_setting(struct exam *exam, bool (*fits)(char **words, const char *module),
                             const char *module)
{
    AUTO(strlist) seen = {}; /* a file hides those of its name in later folders */

    FOR_EACH (folder, split(exam, "/etc /run /usr/local/lib /lib /usr/lib", " ")) {
        FOR_EACH (name, names_in(exam, "%s/modprobe.d", folder)) {
            const char *path = say(exam, "%s/modprobe.d/%s", folder, name);
            if (!ends_with(name, ".conf") || strlist_contains(&seen, name))
                continue;
            strlist_add(&seen, name);
            for (char **line = lines_about(exam, path, "nvidia|nouveau|nova|10de:"); line && *line;
                 line++) {
                char **words = split(exam, *line, " \t");
                for (char *next = words[1]; next && (next = strchr(next, '_'));)
                    *next = '-';
                if (words[1] && fits(words, module))
                    return say(exam, "%s: %s", path, trim(*line));
            }
        }
    }
    return nullptr;
}

bool is_blacklisting(char **words, const char *module)
{
    return equal(words[0], "blacklist") && equal(words[1], module);
}
