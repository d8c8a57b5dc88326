/* Does the loader find each library, and the right copy of it? */
#include "base/alloc.h"
#include "base/cleanup.h"
#include "check/check.h"
#include "gpu/compat.h"
#include "host/generation.h"
#include "host/version.h"

constexpr int MAX_LOADS = 16;
constexpr int MAX_SETTINGS = 1 << 20;

#define FOR_EACH_OBJECT(owner, object)                                                             \
    for (const struct part_load *(owner) = check->loads;                                           \
         (owner) < check->loads + check->load_count; (owner)++)                                    \
        for (const struct loaded *(object) = (owner)->load.objects;                                \
             (object) < (owner)->load.objects + (owner)->load.count; (object)++)

/* TensorFlow and JAX open the CUDA libraries at run time, and fall back to the CPU without them. */
static void load_at_run_time(struct check *check, const struct part *part, struct load *load)
{
    struct pool *pool = &check->report.pool;
    unsigned major = part->cuda / 10;

    if (part->cudnn && major >= 11) {
        load_by_name(load, major == 11 ? "libcudart.so.11.0"
                                       : pool_printf(pool, "libcudart.so.%u", major));
        load_by_name(load, pool_printf(pool, "libcublas.so.%u", major));
    }
    if (part->cudnn)
        load_by_name(load, pool_printf(pool, "libcudnn.so.%u", part->cudnn));
}

/* Of TensorFlow's files, the last opens them. The others load NVIDIA's wheels themselves. */
static void add_load(struct check *check, const struct part *part)
{
    struct part_load *entry = array_append(check->loads, check->load_count);
    struct load *load = &entry->load;
    bool is_tensorflow = part && equal(part->name, "TensorFlow");

    *entry =
        (struct part_load){part, {&check->loader, part && !is_tensorflow ? part->site : nullptr}};
    for (size_t i = 0; is_tensorflow && i < part->files.count; i++)
        if (strstr(part->files.items[i], "_framework"))
            load_file(load, part->files.items[i]);
    if (load->count == 0)
        load_file(load, part && part->files.count ? part->files.items[0] : "/");
    if (part)
        load_at_run_time(check, part, load);
    load_by_name(load, "libcuda.so.1");
}

void load_parts(struct check *check)
{
    FOR_EACH_PART_OF (&check->survey, part)
        if (part_decides(check, part) && check->load_count < MAX_LOADS)
            add_load(check, part);
    if (check->load_count == 0)
        add_load(check, nullptr);
}

static bool has_file(const struct check *check, const char *path)
{
    struct stat st;

    return tree_stat(check->survey.image, path, 0, &st) == 0;
}

static bool has_glibc(const struct check *check)
{
    return survey_find(&check->survey, "libc.so.6") || survey_find(&check->survey, "libc-2.*.so");
}

void musl_image(struct check *check, struct report *report)
{
    if (!has_file(check, "/lib/ld-musl-" MACHINE ".so.1") || has_glibc(check))
        return;
    found(report, SEVERITY_ERROR, "The driver's libraries need glibc, and the image has musl");
    because(report, "it has /lib/ld-musl-" MACHINE ".so.1, and no libc.so.6");
    remedy(report, "# build it on Debian, Ubuntu or another base with glibc");
}

void gpu_not_requested(struct check *check, struct report *report)
{
    const char *devices = env_get(&check->env, "NVIDIA_VISIBLE_DEVICES");
    AUTO(gpu_wish) wish = {};
    struct error problem;

    if (gpu_wish_parse(nullptr, &check->env, &wish, &problem) < 0 ||
        (!(wish.capabilities & CAPABILITY_COMPUTE) && check->loads[0].part)) {
        found(report, SEVERITY_ERROR, "The image asks for a driver without CUDA");
        because(report, "NVIDIA_DRIVER_CAPABILITIES is %s",
                env_get(&check->env, "NVIDIA_DRIVER_CAPABILITIES"));
        remedy(report, "# run it with -e NVIDIA_DRIVER_CAPABILITIES=compute,utility");
    } else if (devices && (!*devices || is_one_of(devices, "void none"))) {
        found(report, SEVERITY_WARNING, "The image asks for no GPU");
        because(report, "NVIDIA_VISIBLE_DEVICES is '%s'", devices);
        remedy(report, "# run it with --gpus all");
    }
}

/* A library of the image's that is loaded in place of the driver's. */
struct intruder {
    const struct loaded *object; /* Null if there is none */
    const char *version;         /* Null if its name has none */
    bool is_stub, is_compat;
};

static struct intruder find_intruder(const struct check *check)
{
    FOR_EACH_OBJECT (owner, object) {
        const char *suffix =
            is_empty(object->path) ? nullptr : strstr(path_name(object->path), ".so.");
        struct intruder intruder = {
            object,
            suffix && is_version(suffix + 4) && strchr(suffix + 4, '.') ? suffix + 4 : nullptr};

        if (is_empty(object->path) || !is_drivers_library(object->name) ||
            equal(object->route, "its path") ||
            (intruder.version && equal(intruder.version, check->judged.driver)))
            continue;
        intruder.is_stub = strstr(object->path, "/stubs/");
        intruder.is_compat = strstr(object->path, "/compat/") && intruder.version;
        if (!intruder.is_compat || !check->compat)
            return intruder;
    }
    return (struct intruder){};
}

static void because_of_route(struct report *report, const struct loaded *object)
{
    because(report, "%s leads %s to %s", object->route, object->name, object->path);
    if (equal(object->route, "LD_LIBRARY_PATH"))
        remedy(report, "# take that folder out of the image's LD_LIBRARY_PATH, as with -e "
                       "LD_LIBRARY_PATH=...");
    else
        remedy(report, "# remove that file from the image");
}

static int compare_with_driver(const struct check *check, const char *version)
{
    return check->judged.driver
               ? version_compare(version, check->judged.machine.gpus.driver_version)
               : 0;
}

void compat_on_geforce(struct check *check, struct report *report)
{
    struct intruder intruder = find_intruder(check);
    const struct gpu_list *gpus = &check->judged.machine.gpus;

    if (!intruder.is_compat || compare_with_driver(check, intruder.version) <= 0)
        return;

    bool is_known = gpus->count > 0 && gpus->items[0].brand >= 0;
    check->is_undecided |= !is_known;
    found(report, is_known ? SEVERITY_ERROR : SEVERITY_WARNING,
          "The image loads its own newer libcuda, which works only on data-centre GPUs and listed "
          "drivers (error 804 or 803)");
    because_of_route(report, intruder.object);
}

/* The file in the image's ld.so.conf.d that lists the folder, or null. */
static const char *compat_listing(struct check *check)
{
    AUTO(strlist) names = {};
    struct error ignored;

    tree_list(check->survey.image, "/etc/ld.so.conf.d", &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        const char *path = pool_printf(&check->report.pool, "/etc/ld.so.conf.d/%s", names.items[i]);
        AUTO(buffer) text = {};
        if (tree_read(check->survey.image, path, MAX_SETTINGS, &text, &ignored) == 0 &&
            strstr(text.data, "/compat"))
            return path;
    }
    return nullptr;
}

void compat_too_old(struct check *check, struct report *report)
{
    struct intruder intruder = find_intruder(check);
    const char *copy = survey_find(&check->survey, "libcuda.so.[0-9]*.*"), *listing;

    if (intruder.is_compat && compare_with_driver(check, intruder.version) < 0) {
        found(report, SEVERITY_ERROR,
              "The image loads its own libcuda, which is older than the driver (error 803)");
        because_of_route(report, intruder.object);
    } else if (copy && strstr(copy, "/compat/") &&
               compare_with_driver(check, strstr(copy, ".so.") + 4) < 0 &&
               (listing = compat_listing(check))) {
        found(report, SEVERITY_WARNING,
              "Other runtimes may load the image's libcuda, which is older than the driver; gpubox "
              "does not");
        because(report, "%s lists the folder of %s", listing, copy);
        remedy(report, "# remove %s from the image", listing);
    }
}

void stub_libcuda(struct check *check, struct report *report)
{
    struct intruder intruder = find_intruder(check);

    if (!intruder.is_stub)
        return;
    found(report, SEVERITY_ERROR,
          "The image loads the linker's stub in place of the driver (error 34)");
    because_of_route(report, intruder.object);
}

void driver_in_image(struct check *check, struct report *report)
{
    struct intruder intruder = find_intruder(check);

    if (intruder.object && !intruder.is_stub && !intruder.is_compat) {
        found(report, SEVERITY_ERROR,
              "The image loads its own copy of a driver's library, which must match the host's "
              "exactly");
        because_of_route(report, intruder.object);
        return;
    }
    for (size_t i = 0; i < check->survey.binaries.count; i++) {
        const char *path = check->survey.binaries.items[i], *name = path_name(path);

        if ((!after_prefix(name, "libcuda.so.") && !after_prefix(name, "libnvidia-ml.so.")) ||
            strstr(path, "/stubs/") ||
            (!after_prefix(path, "/usr/lib") && !after_prefix(path, "/lib")))
            continue;
        found(
            report, SEVERITY_WARNING,
            "The image has files of a driver, which gpubox covers but NVIDIA's toolkit trips over");
        because(report, "one is %s", path);
        remedy(report, "# remove them from the image; the driver belongs to the host");
        return;
    }
}

/* A library that Python or a program loads may count on what those have loaded before it. */
static enum severity severity_of_load(struct check *check, const struct part_load *owner)
{
    bool is_sure = owner->part->kind == PART_FRAMEWORK ||
                   !strstr(path_name(owner->load.objects[0].path), ".so");

    return is_sure ? severity_for(check, owner->part, check->load_count == 1) : SEVERITY_WARNING;
}

/* An image that has no C library is a layer for another, whose base we cannot see. */
static bool is_missing(const struct check *check, const struct loaded *object)
{
    return !object->path && (has_glibc(check) || after_prefix(object->name, "libcu") ||
                             after_prefix(object->name, "libn"));
}

static void find_missing(struct check *check, bool cudnn)
{
    struct report *report = &check->report;
    const struct part_load *told = nullptr;

    FOR_EACH_OBJECT (owner, object) {
        if (!owner->part || !is_missing(check, object) ||
            cudnn != (after_prefix(object->name, "libcudnn") != nullptr))
            continue;

        const char *elsewhere =
            survey_find(&check->survey, pool_printf(&report->pool, "%s*", object->name));
        const char *other = cudnn ? survey_find(&check->survey, "libcudnn.so.*") : nullptr;
        if (told != owner) {
            found(report, severity_of_load(check, owner), "%s cannot find %s",
                  part_title(check, owner->part), object->name);
            if (elsewhere)
                remedy(report, "# add %s to LD_LIBRARY_PATH",
                       (char *)pool_keep(&report->pool, path_parent(elsewhere)));
            else
                remedy(report, "# install the package that has it");
        }
        told = owner;
        because(report, "%s needs %s, %s %s", owner->load.objects[object->asker].name, object->name,
                elsewhere ? "which is off the loader's path, at"
                : other   ? "and the image has only"
                          : "which is not in",
                elsewhere ? elsewhere
                : other   ? other
                          : "the image");
    }
}

void cudnn_missing(struct check *check, struct report *)
{
    find_missing(check, true);
}

void needed_library_missing(struct check *check, struct report *)
{
    find_missing(check, false);
}

/* The first "LIBRARY VERSION" that an object needs and the loaded library lacks, or null. */
static const char *lacking_version(const struct load *load, const struct loaded *object,
                                   const struct loaded **library)
{
    for (size_t i = 0; i < object->links.versions_needed.count; i++) {
        const char *need = object->links.versions_needed.items[i];

        for (*library = load->objects; *library < load->objects + load->count; ++*library) {
            const char *version = after_prefix(need, (*library)->name);
            const struct strlist *defined = &(*library)->links.versions_defined;
            if (version && *version == ' ' && defined->count > 0 &&
                !strlist_contains(defined, version + 1))
                return version + 1;
        }
    }
    return nullptr;
}

/* conda's Python brings a newer libstdc++ along, through an RPATH of its own. */
static bool has_other_copy(const struct check *check, const struct loaded *library)
{
    for (size_t i = 0; i < check->survey.binaries.count; i++)
        if (after_prefix(path_name(check->survey.binaries.items[i]), library->name) &&
            !equal(check->survey.binaries.items[i], library->path))
            return true;
    return false;
}

void needed_library_too_old(struct check *check, struct report *report)
{
    const struct loaded *library;

    FOR_EACH_OBJECT (owner, object) {
        const char *version =
            owner->part ? lacking_version(&owner->load, object, &library) : nullptr;
        if (!version)
            continue;
        found(report,
              owner->part->site && has_other_copy(check, library) ? SEVERITY_WARNING
                                                                  : severity_of_load(check, owner),
              "%s needs a newer %s than the image has", part_title(check, owner->part),
              library->name);
        because(report, "%s needs %s, which %s lacks", object->name, version, library->path);
        remedy(report, "# build the image on a newer base");
        return;
    }
}

void wheel_shadowed(struct check *check, struct report *report)
{
    FOR_EACH_OBJECT (owner, object) {
        const char *own = owner->part && owner->part->site &&
                                  equal(object->route, "LD_LIBRARY_PATH") && !is_empty(object->path)
                              ? find_in_wheels(&check->loader, owner->part->site, object->name)
                              : nullptr;
        const char *wanted = own ? survey_library_version(&check->survey, own) : nullptr;
        const char *actual = own ? survey_library_version(&check->survey, object->path) : nullptr;
        bool is_comparable = wanted && actual && strchr(actual, '.');

        if (!own || equal(own, object->path) ||
            (is_comparable && version_minor_order(actual, wanted) >= 0))
            continue;
        found(report, is_comparable ? SEVERITY_ERROR : SEVERITY_WARNING,
              "%s loads %s %s in place of its own", part_title(check, owner->part),
              is_comparable ? "an older" : "another", object->name);
        because(report, "its own is %s%s%s", own, wanted ? ", of version " : "",
                wanted ? wanted : "");
        because_of_route(report, object);
        return;
    }
}
