#include "gpu/files.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "gpu/request.h"
#include "host/loader_cache.h"

constexpr int COMPUTE = CAPABILITY_COMPUTE;
constexpr int UTILITY = CAPABILITY_UTILITY;
constexpr int VIDEO = CAPABILITY_VIDEO;
constexpr int GRAPHICS = CAPABILITY_GRAPHICS;

/* The file is NAME.so.VERSION. Without a soname, that is also what programs ask for. */
static const struct library {
    unsigned capabilities;
    const char *name;
    const char *soname; /* what follows NAME.so. */
    const char *alias;  /* one more name in the same folder */
} libraries_of_version[] = {
    {UTILITY, "libnvidia-ml", "1", "libnvidia-ml.so"},
    {UTILITY, "libnvidia-cfg", "1"},
    {UTILITY, "libnvidia-nscq", "2"},
    {COMPUTE, "libcuda", "1", "libcuda.so"},
    {COMPUTE, "libcudadebugger", "1"},
    {COMPUTE, "libnvidia-opencl", "1"},
    {COMPUTE, "libnvidia-ptxjitcompiler", "1"},
    {COMPUTE, "libnvidia-nvvm", "4"},
    {COMPUTE, "libnvidia-fatbinaryloader"},
    {COMPUTE, "libnvidia-compiler"},
    {COMPUTE, "libnvidia-pkcs11"},
    {COMPUTE, "libnvidia-pkcs11-openssl3"},
    {COMPUTE, "libnvidia-tileiras"},
    {COMPUTE | GRAPHICS, "libnvidia-gpucomp"},
    {COMPUTE | GRAPHICS, "libnvidia-allocator", "1"},
    {VIDEO, "libnvcuvid", "1", "libnvcuvid.so"},
    {VIDEO, "libnvidia-encode", "1", "libnvidia-encode.so"},
    {VIDEO, "libnvidia-opticalflow", "1", "libnvidia-opticalflow.so"},
    {VIDEO, "libvdpau_nvidia", "1", "libvdpau_nvidia.so"},
    {VIDEO, "vdpau/libvdpau_nvidia", "1", "libvdpau_nvidia.so"},
    {GRAPHICS, "libEGL_nvidia", "0"},
    {GRAPHICS, "libGLX_nvidia", "0", "libGLX_indirect.so.0"},
    {GRAPHICS, "libGLESv2_nvidia", "2"},
    {GRAPHICS, "libGLESv1_CM_nvidia", "1"},
    {GRAPHICS, "libnvidia-eglcore"},
    {GRAPHICS, "libnvidia-glcore"},
    {GRAPHICS, "libnvidia-glsi"},
    {GRAPHICS, "libnvidia-glvkspirv"},
    {GRAPHICS, "libnvidia-tls"},
    {GRAPHICS, "libnvidia-cbl"},
    {GRAPHICS, "libnvidia-rtcore"},
    {GRAPHICS, "libnvidia-present"},
    {GRAPHICS, "libnvidia-vulkan-producer", nullptr, "libnvidia-vulkan-producer.so"},
    {GRAPHICS, "libnvidia-fbc", "1"},
    {GRAPHICS, "libnvidia-ifr", "1"},
    {GRAPHICS, "libnvoptix", "1"},
    {CAPABILITY_NGX, "libnvidia-ngx", "1"},
};

struct named_file {
    unsigned capabilities;
    const char *name;
};

static const struct named_file other_libraries[] = {
    {COMPUTE, "libnvidia-nvvm70.so.4"},       {GRAPHICS, "libnvidia-egl-gbm.so.1"},
    {GRAPHICS, "libnvidia-egl-wayland.so.1"}, {GRAPHICS, "libnvidia-egl-wayland2.so.1"},
    {GRAPHICS, "libnvidia-egl-xcb.so.1"},     {GRAPHICS, "libnvidia-egl-xlib.so.1"},
};

static const struct named_file programs[] = {
    {UTILITY, "nvidia-smi"},
    {UTILITY, "nvidia-debugdump"},
    {COMPUTE, "nvidia-cuda-mps-control"},
    {COMPUTE, "nvidia-cuda-mps-server"},
};

/* Below /etc or /usr/share in the container, wherever the host has them. */
static const struct named_file settings[] = {
    {COMPUTE, "/etc/OpenCL/vendors/nvidia.icd"},
    {GRAPHICS, "/usr/share/glvnd/egl_vendor.d/10_nvidia.json"},
    {GRAPHICS, "/usr/share/egl/egl_external_platform.d/09_nvidia_wayland2.json"},
    {GRAPHICS, "/usr/share/egl/egl_external_platform.d/10_nvidia_wayland.json"},
    {GRAPHICS, "/usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json"},
    {GRAPHICS, "/usr/share/egl/egl_external_platform.d/20_nvidia_xcb.json"},
    {GRAPHICS, "/usr/share/egl/egl_external_platform.d/20_nvidia_xlib.json"},
    {GRAPHICS, "/etc/vulkan/icd.d/nvidia_icd.json"},
    {GRAPHICS, "/etc/vulkan/icd.d/nvidia_icd." MACHINE ".json"},
    {GRAPHICS, "/etc/vulkan/implicit_layer.d/nvidia_layers.json"},
};

bool add_from_host(const struct host *host, enum edit_kind kind, const char *path,
                   const char *target, struct edit_list *edits)
{
    autofree char *source = path ? host_locate(host, path) : nullptr;

    if (source)
        edit_add(edits, kind, target, source)->is_directory = ends_with(path, "/");
    return source;
}

static void add_library(const struct driver *driver, const struct library *library,
                        const char *folder, struct edit_list *edits, struct strlist *paths)
{
    autofree char *source = driver_library(driver, library->name);
    autofree char *file = source ? path_join(folder, path_name(source)) : nullptr;

    if (!add_from_host(driver->host, EDIT_BIND, source, file, edits))
        return;
    if (library->soname) {
        autofree char *link =
            xasprintf("%s/%s.so.%s", folder, path_name(library->name), library->soname);
        edit_add(edits, EDIT_LINK, link, path_name(file));
        free(file);
        file = take_pointer(link);
    }
    strlist_add(paths, file);
    if (library->alias) {
        strlist_adopt(paths, path_join(folder, library->alias));
        edit_add(edits, EDIT_LINK, paths->items[paths->count - 1], path_name(file));
    }
}

/* Fedora's files name a library by its path, which is another one in the container. */
static void add_setting(const struct driver *driver, const char *target, struct edit_list *edits)
{
    const char *below_etc = after_prefix(target, "/etc/");
    autofree char *source =
        driver_data(driver, below_etc ? below_etc : after_prefix(target, "/usr/share/"));
    AUTO(buffer) text = {};

    if (!source || !host_read(driver->host, source, &text))
        return;
    for (size_t i = 0; i < driver->library_folders.count; i++) {
        autofree char *prefix = xasprintf("%s/", driver->library_folders.items[i]);
        for (char *found; (found = strstr(text.data, prefix));)
            memmove(found, found + strlen(prefix), strlen(found + strlen(prefix)) + 1);
    }
    edit_add_file(edits, target, text.data, strlen(text.data));
}

static void add_graphics_extras(const struct driver *driver, const char *folder,
                                struct edit_list *edits)
{
    autofree char *weights = driver_data(driver, "nvidia/nvoptix.bin");
    autofree char *beside = weights ? nullptr : driver_library_file(driver, "nvoptix.bin");
    autofree char *backend = path_join(folder, "gbm/nvidia-drm_gbm.so");

    add_from_host(driver->host, EDIT_BIND, weights ? weights : beside,
                  "/usr/share/nvidia/nvoptix.bin", edits);
    edit_add(edits, EDIT_LINK, backend, "../libnvidia-allocator.so.1");
}

/* The libraries there load the real ones from Windows' driver store, by its path. */
static void add_wsl_files(const struct host *host, struct edit_list *edits, struct strlist *paths)
{
    AUTO(strlist) names = {};

    add_from_host(host, EDIT_BIND, WSL_LIBRARIES "/", WSL_LIBRARIES, edits);
    add_from_host(host, EDIT_BIND, "/usr/lib/wsl/drivers/", "/usr/lib/wsl/drivers", edits);
    edit_add(edits, EDIT_LINK, "/usr/bin/nvidia-smi", WSL_LIBRARIES "/nvidia-smi");
    host_list(host, WSL_LIBRARIES, &names);
    for (size_t i = 0; i < names.count; i++)
        if (strstr(names.items[i], ".so"))
            strlist_adopt(paths, path_join(WSL_LIBRARIES, names.items[i]));
}

void add_driver_files(const struct machine *machine, unsigned capabilities, const char *folder,
                      struct edit_list *edits, struct strlist *libraries)
{
    const struct driver *driver = &machine->driver;

    if (machine->is_wsl) {
        add_wsl_files(&machine->host, edits, libraries);
        return;
    }
    for (size_t i = 0; i < LENGTH(libraries_of_version); i++)
        if (libraries_of_version[i].capabilities & capabilities)
            add_library(driver, &libraries_of_version[i], folder, edits, libraries);
    for (size_t i = 0; i < LENGTH(other_libraries); i++) {
        const char *name = other_libraries[i].name;
        autofree char *target = path_join(folder, name);
        autofree char *source = other_libraries[i].capabilities & capabilities
                                    ? driver_library_file(driver, name)
                                    : nullptr;

        if (add_from_host(driver->host, EDIT_BIND, source, target, edits))
            strlist_add(libraries, target);
    }
    for (size_t i = 0; i < LENGTH(programs); i++) {
        autofree char *target = path_join("/usr/bin", programs[i].name);
        autofree char *source = programs[i].capabilities & capabilities
                                    ? driver_program(driver, programs[i].name)
                                    : nullptr;

        add_from_host(driver->host, EDIT_BIND, source, target, edits);
    }
    for (size_t i = 0; i < LENGTH(settings); i++)
        if (settings[i].capabilities & capabilities)
            add_setting(driver, settings[i].name, edits);
    if (capabilities & GRAPHICS)
        add_graphics_extras(driver, folder, edits);
}
