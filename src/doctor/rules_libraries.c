/* Is every part of the driver there, at one version, and is that what the loader finds? */
#include "doctor/host_rules.h"
#include "host/loader_cache.h"
#include "host/version.h"

static const struct part {
    const char *name, *purpose;
    enum severity if_missing;
} parts[] = {
    {"libcuda", "every CUDA program", SEVERITY_ERROR},
    {"libnvidia-ml", "nvidia-smi and NCCL", SEVERITY_ERROR},
    {"libnvidia-ptxjitcompiler", "programs that bring PTX", SEVERITY_WARNING},
};

#define FOR_EACH_PART(name)                                                                        \
    for (const struct part *(name) = parts;                                                        \
         (name) < parts + (has_libraries(exam) ? LENGTH(parts) : 0); (name)++)

static bool has_libraries(const struct exam *exam)
{
    return exam->driver.library_folders.count > 0 && !exam->is_wsl;
}

static const char *path_of(struct exam *exam, const char *name)
{
    return pool_keep(&exam->report.pool, driver_library(&exam->driver, name));
}

/* The driver's version in a library's file name, or null. */
static const char *version_in(const char *path)
{
    const char *suffix = path ? strstr(path_name(path), ".so.") : nullptr;

    return suffix && is_version(suffix + 4) && version_major(suffix + 4) > 100 ? suffix + 4
                                                                               : nullptr;
}

void version_mismatch(struct exam *exam, struct report *report)
{
    const char *on_disk = exam->module.version;

    if (!exam->version || !exam->library_version || equal(exam->version, exam->library_version))
        return;
    found(report, SEVERITY_ERROR, "The %s kernel module is %s, but the libraries are %s",
          exam->is_loaded ? "loaded" : "installed", exam->version, exam->library_version);
    because(report, "%s has only that version", exam->driver.library_folders.items[0]);
    if (on_disk)
        because(report, "%s is %s",
                exam->module.path ? exam->module.path : "the module on the disk", on_disk);
    if (on_disk && !equal(on_disk, exam->library_version)) {
        remedy(report, "# remove the driver's other source (a runfile, or a second repository)");
        remedy_build(exam, exam->kernel);
    }
    remedy_reboot(exam);
}

/* A file of this library, of any version, or null. */
static const char *any_copy(struct exam *exam, const char *name)
{
    const char *folder = exam->driver.library_folders.items[0];

    FOR_EACH (file, names_in(exam, "%s", folder))
        if (after_prefix(file, say(exam, "%s.so.", name)) && version_in(file))
            return say(exam, "%s/%s", folder, file);
    return nullptr;
}

void library_missing(struct exam *exam, struct report *report)
{
    if (exam->is_loaded && !exam->library_version &&
        (exists(exam, "/usr/lib") || exists(exam, "/usr/lib64"))) {
        found(report, SEVERITY_ERROR,
              "NVIDIA's kernel module is loaded, but its libraries are not installed");
        because(report, "there is no libcuda in the usual folders, or in " LOADER_CACHE);
        remedy(report, "# if they are in a folder of their own, add it to /etc/ld.so.conf.d and "
                       "run ldconfig; else:");
        remedy_driver(exam);
    }
    FOR_EACH_PART (part) {
        if (path_of(exam, part->name) || any_copy(exam, part->name))
            continue;
        found(report, part->if_missing, "The driver lacks %s, which %s would load", part->name,
              part->purpose);
        because(report, "there is no %s.so.%s in %s", part->name, exam->library_version,
                exam->driver.library_folders.items[0]);
        remedy(report, "# install the rest of the driver's packages, at version %s",
               exam->library_version);
    }
}

/* A sysroot may have none, and then tells nothing. */
static bool has_any_link(struct exam *exam)
{
    FOR_EACH_PART (part)
        if (link_text(exam, "%s/%s.so.1", exam->driver.library_folders.items[0], part->name))
            return true;
    return false;
}

/* Libraries that not every driver or package has, but that must be of its version if they are. */
static void check_other_parts(struct exam *exam, struct report *report)
{
    const char *names = "libnvidia-nvvm libnvidia-gpucomp libnvidia-opencl libnvcuvid "
                        "libnvidia-encode libEGL_nvidia libGLX_nvidia libnvidia-glcore libnvoptix";
    const char *stale = nullptr;

    FOR_EACH (name, split(exam, has_libraries(exam) ? names : nullptr, " "))
        stale = stale || path_of(exam, name) ? stale : any_copy(exam, name);
    if (!stale || was_found(report, "library-mixed"))
        return;
    found(report, SEVERITY_WARNING, "A part of the driver is not of its version, %s",
          exam->library_version);
    because(report, "there is only %s", stale);
    remedy(report, "# upgrade all of the driver's packages to one version");
}

/* An older file that no link leads to is only left over. */
void library_mixed(struct exam *exam, struct report *report)
{
    const char *uvm = text_of(exam, "/sys/module/nvidia_uvm/version");

    if (uvm && exam->is_loaded && exam->version && !equal(uvm, exam->version)) {
        found(report, SEVERITY_ERROR, "The loaded nvidia-uvm is %s, and the rest of the driver %s",
              uvm, exam->version);
        because(report, "/sys/module/nvidia_uvm/version says so");
        remedy_reboot(exam);
    }
    FOR_EACH_PART (part) {
        const char *own = path_of(exam, part->name);
        const char *link =
            say(exam, "%s/%s.so.1", exam->driver.library_folders.items[0], part->name);
        const char *other = own ? real_path(exam, "%s", link) : any_copy(exam, part->name);
        bool dangles = own && !other && (link_text(exam, "%s", link) || has_any_link(exam));

        if (!dangles && (!version_in(other) || equal(version_in(other), exam->library_version)))
            continue;
        found(report, SEVERITY_ERROR, "%s.so.1 is not that of the driver, %s", part->name,
              exam->library_version);
        because(report, "%s",
                own ? say(exam, "%s leads to %s", link, other ? other : "nothing")
                    : say(exam, "there is only %s", other));
        if (!own)
            remedy(report, "# upgrade all of the driver's packages to one version");
        else if (other)
            remedy(report, "sudo rm %s", quoted(report, other));
        remedy(report, "sudo ldconfig");
    }
    check_other_parts(exam, report);
}

void library_unusable(struct exam *exam, struct report *report)
{
    struct stat st[LENGTH(parts)] = {};
    bool any_content = false; /* else the sysroot has only their names */

    FOR_EACH_PART (part)
        if (path_of(exam, part->name) &&
            host_stat(&exam->host, path_of(exam, part->name), &st[part - parts]))
            any_content |= st[part - parts].st_size > 0;
    FOR_EACH_PART (part) {
        const char *path = path_of(exam, part->name);

        if (path && !(live_node(exam, path).mode & S_IROTH)) {
            found(report, SEVERITY_ERROR, "Ordinary users may not read %s", path);
            because(report, "its mode is %04o", live_node(exam, path).mode & 0777);
            remedy(report, "sudo chmod a+r %s/*.so.%s",
                   quoted(report, exam->driver.library_folders.items[0]), exam->library_version);
        } else if (path && any_content && st[part - parts].st_size == 0) {
            found(report, SEVERITY_ERROR, "%s is empty", path);
            because(report, "it has 0 bytes, as after a full disk or a power cut");
            remedy(report, "# reinstall the driver's packages");
        }
    }
}

/* Returns false if the host has no cache. */
static bool look_in_cache(struct exam *exam, const char **path)
{
    AUTO(buffer) file = {};
    AUTO(loader_cache) cache = {};

    if (host_read(&exam->host, LOADER_CACHE, &file))
        loader_cache_parse(&file, &cache);
    *path = loader_cache_find(&cache, "libcuda.so.1");
    *path = *path ? say(exam, "%s", *path) : nullptr;
    return cache.count > 0;
}

/* A newer one may be there on purpose, for forward compatibility. */
void library_shadowed(struct exam *exam, struct report *report)
{
    const char *first = nullptr, *source = "LD_LIBRARY_PATH";

    if (!has_libraries(exam))
        return;
    FOR_EACH (folder, split(exam, live_variable(exam, source), ":"))
        first = first ? first : real_path(exam, "%s/libcuda.so.1", folder);
    if (!first && look_in_cache(exam, &first) && first)
        first = real_path(exam, "%s", first), source = LOADER_CACHE;
    if (!first || (!strstr(first, "/stubs/") && !version_in(first)) ||
        equal(version_in(first), exam->library_version) ||
        (strstr(first, "/compat/") && version_in(first) &&
         version_compare(version_in(first), exam->library_version) > 0))
        return;
    found(report, SEVERITY_ERROR, "Programs on the host load %s in place of the driver's libcuda",
          version_in(first) ? "another version" : "the linker's stub");
    because(report, "%s leads to %s", source, first);
    remedy(report, "%s",
           *source == '/' ? "# take that folder out of /etc/ld.so.conf.d, and run 'sudo ldconfig'"
                          : "# take that folder out of LD_LIBRARY_PATH");
}

void library_not_cached(struct exam *exam, struct report *report)
{
    const char *folder = has_libraries(exam) ? exam->driver.library_folders.items[0] : nullptr,
               *cached;

    if (!folder || !look_in_cache(exam, &cached) || (cached && exists(exam, "%s", cached)) ||
        line_with(split(exam, live_variable(exam, "LD_LIBRARY_PATH"), ":"), folder))
        return;
    found(report, SEVERITY_WARNING,
          "The loader's cache lacks the driver's libcuda, so other tools will not find it");
    because(report, LOADER_CACHE " %s",
            cached ? say(exam, "names %s, which is gone", cached) : "has no libcuda.so.1");
    if (exam->driver.prefix)
        remedy(report, "echo %s | sudo tee /etc/ld.so.conf.d/nvidia.conf", quoted(report, folder));
    remedy(report, "sudo ldconfig");
}

/* It is not wanted without NVSwitch. A container, or hidepid, hides it. */
void fabric_manager(struct exam *exam, struct report *report)
{
    struct process process;
    const char *type, *options = exam->switch_count ? mount_of(exam, "/proc", &type) : nullptr;

    if (exam->switch_count == 0 || !exam->is_loaded || exam->is_container ||
        (options && strstr(options, "hidepid")) || find_process(exam, "nv-fabricmanager", &process))
        return;
    found(report, SEVERITY_ERROR,
          "This board has NVSwitches, and CUDA fails with error 802 until the fabric manager runs");
    because(report, "there are %zu of them, and no nv-fabricmanager process", exam->switch_count);
    remedy(report, "# it must be exactly version %s; B200 boards need nvlsm too", exam->version);
    remedy_install(exam, "nvidia-fabricmanager");
    remedy(report, "sudo systemctl enable --now nvidia-fabricmanager");
    remedy_by_packages(exam);
}
