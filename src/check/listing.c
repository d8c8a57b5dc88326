/* Lists an image's binaries and packages. An image has 100,000 files, so each layer's directories
 * are read directly, and only the few names that matter are looked up in the merged tree. */
#include <dirent.h>
#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "check/survey.h"

/* Caches hold copies that nothing loads, and the rest hold no programs. */
#define SKIPPED ".cache .git __pycache__ doc include locale man pkgs terminfo zoneinfo"
#define DATA                                                                                       \
    ".a .c .cc .cfg .cmake .conf .cpp .crt .csv .cu .cuh .gz .h .hpp .html .inc .ini .jpg .js "    \
    ".json .md .mo .npy .npz .o .pem .pl .pm .png .py .pyc .pyi .pyx .rst .sh .svg .toml .txt "    \
    ".typed .xml .yaml .yml"

constexpr int MAX_DEPTH = 64;
constexpr int LEAST_BINARY = sizeof(Elf64_Ehdr);

static bool is_package(const char *folder, const char *name)
{
    return ends_with(name, ".dist-info") || ends_with(name, ".egg-info") ||
           (ends_with(folder, "/conda-meta") && ends_with(name, ".json"));
}

static bool is_visible(const struct survey *survey, const char *path, const struct stat *own)
{
    struct stat st;

    return tree_stat(survey->image, path, O_NOFOLLOW, &st) == 0 && st.st_ino == own->st_ino &&
           st.st_dev == own->st_dev;
}

static void consider(struct survey *survey, int dir, const char *folder, const char *name)
{
    bool is_library = strstr(name, ".so"), package = is_package(folder, name);
    struct stat st;

    if ((!package && is_one_of(strrchr(name, '.'), DATA)) ||
        fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    if (!package && (!S_ISREG(st.st_mode) ||
                     (!is_library && (!(st.st_mode & 0111) || st.st_size < LEAST_BINARY))))
        return;

    autofree char *path = xasprintf("%s/%s", folder, name);
    if (is_visible(survey, path, &st))
        strlist_adopt(package ? &survey->packages : &survey->binaries, take_pointer(path));
}

static void list_folder(struct survey *survey, int parent, const char *name, const char *path,
                        unsigned depth)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? nullptr : fdopendir(fd);

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (entry->d_type == DT_LNK || is_one_of(entry->d_name, ". .."))
            continue;
        if (entry->d_type != DT_DIR || is_package(path, entry->d_name))
            consider(survey, fd, path, entry->d_name);
        if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && depth < MAX_DEPTH &&
            !is_one_of(entry->d_name, SKIPPED)) {
            autofree char *inner = xasprintf("%s/%s", path, entry->d_name);
            list_folder(survey, fd, entry->d_name, inner, depth + 1);
        }
    }
    if (folder)
        closedir(folder);
}

/* A fix-up layer has the same files as the layer below it. */
static void sort_out(struct strlist *paths)
{
    struct strlist unique = {};

    strlist_sort(paths);
    for (size_t i = 0; i < paths->count; i++)
        if (i == 0 || !equal(paths->items[i], paths->items[i - 1]))
            strlist_add(&unique, paths->items[i]);
    strlist_clear(paths);
    *paths = unique;
}

void survey_list_files(struct survey *survey)
{
    for (size_t i = 0; i < survey->image->count; i++)
        list_folder(survey, survey->image->layers[i], ".", "", 0);
    sort_out(&survey->binaries);
    sort_out(&survey->packages);
}
