#include "selftest/worker/library.h"

#include <dlfcn.h>
#include <glob.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/strlist.h"
#include "base/text.h"

int library_import(void *library, const char *title, const struct import *imports,
                   struct error *err)
{
    for (; imports->name; imports++)
        if (!(*(void **)imports->place = dlsym(library, imports->name)))
            return fail(err, ENOSYS, "%s lacks %s; it is too old", title, imports->name);
    return 0;
}

/* Wheels keep their libraries in folders of their own, and Conda in its prefix. */
static void add_python_folders(struct strlist *folders, const char *prefix)
{
    static const char *const in_packages[] = {"nvidia/*/lib", "torch/lib", "numpy.libs"};
    autofree char *conda = path_join(prefix, "conda-meta");

    for (size_t i = 0; i < LENGTH(in_packages); i++)
        strlist_adopt(folders, xasprintf("%s/lib*/python3*/*-packages/%s", prefix, in_packages[i]));
    if (access(conda, F_OK) == 0)
        strlist_adopt(folders, path_join(prefix, "lib"));
}

static void split_variable(struct strlist *list, const char *name)
{
    const char *value = getenv(name);

    strlist_split(list, value ? value : "", ":");
}

/* "" stands for the loader's own search. */
static void list_folders(struct strlist *folders)
{
    AUTO(strlist) path = {};

    split_variable(folders, "LD_LIBRARY_PATH");
    split_variable(&path, "PATH");
    for (size_t i = 0; i < path.count; i++) {
        autofree char *prefix = path_parent(path.items[i]);

        if (*prefix == '/')
            add_python_folders(folders, prefix);
    }
    strlist_add(folders, "");
    strlist_add(folders, "/usr/local/cuda*/lib64");
}

static void *open_in(const char *folder, const char *name, char **path, struct error *err)
{
    autofree char *pattern = path_join(folder, name);
    void *library = nullptr;
    glob_t files = {};

    if (!*folder && (library = dlopen(name, RTLD_LAZY)))
        *path = xstrdup(name);
    if (!*folder || glob(pattern, 0, nullptr, &files) != 0)
        return library;
    for (size_t i = 0; i < files.gl_pathc && !library; i++) {
        if ((library = dlopen(files.gl_pathv[i], RTLD_LAZY)))
            *path = xstrdup(files.gl_pathv[i]);
        else
            error_set(err, ELIBBAD, "%s does not load: %s", files.gl_pathv[i], dlerror());
    }
    globfree(&files);
    return library;
}

void *library_find(const char *names, char **path, struct error *err)
{
    AUTO(strlist) folders = {};
    AUTO(strlist) wanted = {};
    void *library = nullptr;

    list_folders(&folders);
    strlist_split(&wanted, names, " ");
    error_set(err, ENOENT, "none is installed");
    for (size_t i = 0; i < folders.count * wanted.count && !library; i++)
        library =
            open_in(folders.items[i / wanted.count], wanted.items[i % wanted.count], path, err);
    return library;
}
