/* What PyTorch, TensorFlow and JAX say about their own builds. */
#include <fnmatch.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "check/survey.h"
#include "host/version.h"

constexpr int MAX_DESCRIPTION = 1 << 20;

static const struct framework {
    const char *name;
    const char *folders;  /* that it has among Python's packages */
    const char *files;    /* with its GPU code, or that open the CUDA libraries */
    const char *packages; /* that give its version */
} frameworks[] = {
    {"PyTorch", "/torch/", "*/libtorch_cuda.so */libtorch_cuda_c[up]*.so", "torch"},
    {"TensorFlow", "/tensorflow/",
     "*/libtensorflow_framework.so* */libtensorflow_cc.so* */_pywrap_tensorflow_internal.so",
     "tensorflow tensorflow_cpu tensorflow_gpu tf_nightly"},
    {"JAX", "/jax_cuda /jax_plugins/ /jaxlib/",
     "*/jax_cuda*_plugin/*.so */jax_plugins/xla_cuda*/*.so */jaxlib/cuda/*.so", "jaxlib"},
};

/* What stands for one installation: conda puts a framework's libraries beside its Python. */
static const char *place_of(struct survey *survey, const struct framework *framework,
                            const char *path)
{
    const char *end = strstr(path, "/lib/python");

    FOR_EACH (folder, pool_split(survey->pool, framework->folders, " "))
        end = end ? end : strstr(path, folder);
    end = end ? end : strstr(path, "/lib/");
    return pool_printf(survey->pool, "%.*s", end ? (int)(end - path) : 0, path);
}

/* The text in the first quotes after `key`, in a file of Python's. "" for None or False. */
static const char *value_in(struct survey *survey, const char *path, const char *key)
{
    AUTO(buffer) text = {};
    struct error ignored;
    const char *value = tree_read(survey->image, path, MAX_DESCRIPTION, &text, &ignored) == 0
                            ? strstr(text.data, key)
                            : nullptr;

    if (!value)
        return nullptr;
    value += strlen(key);
    value += strcspn(value, "'\")\n");
    return *value == '\'' || *value == '"'
               ? pool_printf(survey->pool, "%.*s", (int)strcspn(value + 1, "'\"\n"), value + 1)
               : "";
}

static void read_torch(struct survey *survey, struct part *part)
{
    const char *path = pool_printf(survey->pool, "%s/torch/version.py", part->site);
    const char *cuda = value_in(survey, path, "\ncuda"),
               *version = value_in(survey, path, "\n__version__");

    version = version ? version : value_in(survey, path, "__version__ =");
    part->version = is_empty(version) ? part->version : version;
    part->cuda = cuda_number(cuda);
    part->is_cpu_build = equal(cuda, "") || (part->version && ends_with(part->version, "+cpu"));
}

static void read_tensorflow(struct survey *survey, struct part *part)
{
    const char *path =
        pool_printf(survey->pool, "%s/tensorflow/python/platform/build_info.py", part->site);
    const char *cudnn = value_in(survey, path, "'cudnn_version'");

    part->cuda = cuda_number(value_in(survey, path, "'cuda_version'"));
    part->cudnn = cudnn ? version_major(cudnn) : 0;
    part->is_cpu_build = value_in(survey, path, "'is_cuda_build'") && !part->cuda;
}

/* From 0.4.29 it is built with cuDNN 9. */
static void read_jax(struct survey *survey, struct part *part)
{
    for (unsigned major = 11; major < 20 && !part->cuda; major++)
        if (survey_package(survey, pool_printf(survey->pool, "jax_cuda%u_*", major), part->site) ||
            (part->version && strstr(part->version, pool_printf(survey->pool, "+cuda%u", major))))
            part->cuda = major * 10;
    part->is_cpu_build = !part->cuda;
    if (part->cuda && part->version)
        part->cudnn = version_compare(part->version, "0.4.29") < 0 ? 8 : 9;
}

static void add_if_present(struct survey *survey, const struct framework *framework,
                           const char *site)
{
    static void (*const readers[LENGTH(frameworks)])(struct survey *, struct part *) = {
        read_torch, read_tensorflow, read_jax};
    const char *version = survey_package(survey, framework->packages, site);
    const char *inside = pool_printf(survey->pool, "%s%s", site, framework->folders);
    struct stat st;

    if (!version &&
        tree_stat(survey->image, pool_printf(survey->pool, "%sversion.py", inside), 0, &st) < 0)
        return;

    struct part *part =
        survey_part(survey, PART_FRAMEWORK, framework->name, place_of(survey, framework, inside));
    part->version = version;
    part->site = site;
    readers[framework - frameworks](survey, part);
}

void survey_read_frameworks(struct survey *survey)
{
    AUTO(strlist) sites = {};

    for (size_t i = 0; i < survey->packages.count + survey->binaries.count; i++) {
        bool is_package = i < survey->packages.count;
        const char *path = is_package ? survey->packages.items[i]
                                      : survey->binaries.items[i - survey->packages.count];
        const char *end = is_package ? strrchr(path, '/') : strstr(path, "/torch/");
        autofree char *site = end ? xstrndup(path, (size_t)(end - path)) : nullptr;

        if (!site || ends_with(site, "/conda-meta") || strlist_contains(&sites, site))
            continue;
        strlist_add(&sites, site);
        for (size_t j = 0; j < LENGTH(frameworks); j++)
            add_if_present(survey, &frameworks[j], pool_printf(survey->pool, "%s", site));
    }
}

struct part *survey_framework_of(struct survey *survey, const char *path)
{
    for (size_t i = 0; i < LENGTH(frameworks); i++) {
        AUTO(strlist) patterns = {};

        strlist_split(&patterns, frameworks[i].files, " ");
        for (size_t j = 0; j < patterns.count; j++)
            if (fnmatch(patterns.items[j], path, 0) == 0)
                return survey_part(survey, PART_FRAMEWORK, frameworks[i].name,
                                   place_of(survey, &frameworks[i], path));
    }
    return nullptr;
}
