/* What a framework needs besides its libraries: a compiler, a user, the network and the launcher.
 */
#include "base/alloc.h"
#include "base/cleanup.h"
#include "check/check.h"

constexpr int MAX_PASSWD = 16 << 20;

void no_compiler(struct check *check, struct report *report)
{
    const struct survey *survey = &check->survey;

    if (!survey_package(survey, "triton pytorch_triton", nullptr) || survey_find(survey, "*gcc") ||
        survey_find(survey, "*gcc-[0-9]*") || survey_find(survey, "clang*"))
        return;
    found(report, SEVERITY_INFO,
          "torch.compile and Triton will fail, since they need a C compiler");
    because(report, "the image has Triton, and neither gcc nor clang");
    remedy(report, "# add gcc to the image, if you use them");
}

void no_passwd_entry(struct check *check, struct report *report)
{
    const char *user =
        json_get_string(json_get(check->summary, "config", json_type_object), "User");
    const char *id = *pool_split(&report->pool, user, ":");
    AUTO(buffer) text = {};
    struct error ignored;
    uint64_t number;

    if (!id || !parse_number(id, UINT32_MAX, &number) || number == 0 ||
        env_get(&check->env, "USER"))
        return;
    tree_read(check->survey.image, "/etc/passwd", MAX_PASSWD, &text, &ignored);
    FOR_EACH (line, pool_split(&report->pool, text.size ? text.data : nullptr, "\n"))
        if (strchr(line, ':') && after_prefix(strchrnul(strchr(line, ':') + 1, ':'),
                                              pool_printf(&report->pool, ":%s:", id)))
            return;
    found(report, SEVERITY_INFO,
          "Under other runtimes, PyTorch fails in getpwuid(); gpubox adds the missing entry");
    because(report, "the image's user, %s, is not in its /etc/passwd", id);
    remedy(report, "# add the user to the image, or set USER");
}

void verbs_missing(struct check *check, struct report *report)
{
    AUTO(strlist) adapters = {};

    host_list(&check->judged.machine.host, "/sys/class/infiniband", &adapters);
    if (!check->judged.is_here || adapters.count == 0 ||
        !survey_find(&check->survey, "libnccl.so*") ||
        survey_find(&check->survey, "libibverbs.so*"))
        return;
    found(report, SEVERITY_WARNING,
          "NCCL cannot use this machine's RDMA, and falls back to TCP without a word");
    because(report, "the machine has %s, and the image has no libibverbs", adapters.items[0]);
    remedy(report, "# add libibverbs1 and ibverbs-providers to the image");
}

void pmi_mismatch(struct check *check, struct report *report)
{
    AUTO(buffer) file = {};
    AUTO(loader_cache) cache = {};

    if (host_read(&check->judged.machine.host, LOADER_CACHE, &file))
        loader_cache_parse(&file, &cache);
    if (!check->judged.is_here || !equal(survey_mpi(&check->survey), "Open MPI 4") ||
        (!getenv("PRTE_LAUNCHED") && !loader_cache_find(&cache, "libopen-pal.so.80")))
        return;
    found(report, SEVERITY_WARNING,
          "Under this machine's mpirun, every process would be rank 0 of 1");
    because(report, "the machine has Open MPI 5, and the image Open MPI 4");
    remedy(report, "# use Open MPI 5 in the image, or start the ranks with 'srun --mpi=pmix'");
}
