/* Has the image code that this GPU and this driver can run? */
#include "base/alloc.h"
#include "base/cleanup.h"
#include "check/check.h"
#include "gpu/require.h"
#include "host/generation.h"
#include "host/version.h"
#include "store/platform.h"

constexpr int LONG_JIT_BYTES = 1 << 20; /* of packed PTX: tens of seconds */
constexpr int MAX_LISTED = 5;

static const char *cuda_text(struct check *check, unsigned cuda)
{
    return pool_printf(&check->report.pool, "%s", cuda_label(cuda).text);
}

void wrong_architecture(struct check *check, struct report *report)
{
    struct platform own, actual = platform_of(check->summary);
    struct error ignored;

    platform_parse(nullptr, &own, &ignored);
    *own.variant = '\0';
    if (!check->judged.is_here || platform_fit(&own, &actual))
        return;
    found(report, SEVERITY_ERROR, "The image is for another processor");
    because(report, "it is for %s, and this machine is %s", platform_format(&actual).text,
            platform_format(&own).text);
    remedy(report, "# pull it with --platform %s", platform_format(&own).text);
}

void gpu_unknown(struct check *check, struct report *report)
{
    if (check->judged.model_count == 0) {
        check->is_undecided = true;
        found(report, SEVERITY_INFO, "There is no GPU to judge for");
        because(report, "this machine has none that gpubox can identify");
        remedy(report, "# name one, as in --gpu 'Tesla T4' --driver 535.104.05");
    } else if (!check->cuda) {
        found(report, SEVERITY_INFO, "The verdict takes the driver to be new enough");
        because(report, "no driver's version is known");
        remedy(report, "# give it with --driver");
    }
}

void driver_unfit(struct check *check, struct report *report)
{
    const struct judged *judged = &check->judged;

    for (size_t i = 0; i < judged->model_count && judged->driver && !judged->is_as_found; i++) {
        const struct generation *generation = generation_of(judged->models[i]);
        unsigned branch = version_major(judged->driver);
        bool is_early = branch < generation->first_branch;

        if (!is_early && (!generation->last_branch || branch <= generation->last_branch))
            continue;
        found(report, SEVERITY_ERROR, "Driver %s does not serve %s GPUs", judged->driver,
              generation->name);
        because(report, "the %s branch that does is %u", is_early ? "first" : "last",
                is_early ? generation->first_branch : generation->last_branch);
    }
}

/* Beside a framework that is built for CUDA, it is most likely somebody's dependency. */
void cpu_wheel(struct check *check, struct report *report)
{
    FOR_EACH_PART_OF (&check->survey, part) {
        if (!part->is_cpu_build)
            continue;
        found(report, check->survey.deciding <= PART_PROGRAM ? SEVERITY_WARNING : SEVERITY_ERROR,
              "%s is built for the CPU only", part_title(check, part));
        because(report, "the one in %s %s", part->site,
                equal(part->name, "JAX") ? "has no CUDA plugin beside it"
                                         : "names no CUDA version");
        remedy(report, "# install a build for CUDA%s",
               equal(part->name, "JAX") ? ", such as jax[cuda12]" : "");
    }
}

void no_gpu_code(struct check *check, struct report *report)
{
    bool has_code = false, has_cpu_build = false;

    FOR_EACH_PART_OF (&check->survey, part) {
        has_code |= part_decides(check, part) && (part->code.count > 0 || part->code.damaged);
        has_cpu_build |= part->is_cpu_build;
    }
    check->is_undecided |= !has_code;
    if (has_code || has_cpu_build)
        return;
    found(report, SEVERITY_INFO, "The image has no GPU code to judge");
    because(report,
            "no program or library in it holds kernels; they may be mounted, or made at run time");
}

void code_unreadable(struct check *check, struct report *report)
{
    size_t listed = 0;

    FOR_EACH_PART_OF (&check->survey, part) {
        if (!part->code.damaged)
            continue;
        check->is_undecided |= part_decides(check, part);
        if (listed++ == 0)
            found(report, SEVERITY_WARNING,
                  "Some files are cut or damaged, so their GPU code is unknown");
        if (listed <= MAX_LISTED)
            because(report, "%s", part->files.items[0]);
    }
}

static bool is_command(const struct check *check, const struct part *part)
{
    return check->survey.command && equal(path_name(check->survey.command), path_name(part->name));
}

enum severity severity_for(struct check *check, const struct part *part, bool all_fail)
{
    bool has_command = false;

    if (!part_decides(check, part))
        return SEVERITY_WARNING;
    if (part->kind == PART_FRAMEWORK || part->kind == PART_CORE_LIBRARY || all_fail ||
        is_command(check, part))
        return SEVERITY_ERROR;
    FOR_EACH_PART_OF (&check->survey, other)
        has_command |= part_decides(check, other) && is_command(check, other);
    check->is_undecided |= !has_command;
    return SEVERITY_WARNING;
}

/* From CUDA 11, a driver runs every minor version of its own major one. */
static bool is_too_new(const struct check *check, const struct part *part)
{
    const char *needed = first_driver_of(part->cuda, true);

    if (!check->cuda || part->cuda <= check->cuda || part->is_cpu_build)
        return false;
    return part->cuda / 10 > check->cuda / 10 || part->cuda < 110 ||
           (needed && check->judged.driver && !check->compat &&
            version_compare(check->judged.machine.gpus.driver_version, needed) < 0);
}

/* With no code to go by, the toolkit's range counts. */
static enum fit fit_of(const struct check *check, const struct part *part, unsigned sm)
{
    unsigned last = cuda_number(generation_of(sm)->last_cuda);

    if (part->code.damaged || part->is_cpu_build)
        return FIT_CUBIN;
    if (part->code.count == 0)
        return last && part->cuda > last && part_decides(check, part) ? FIT_NONE : FIT_CUBIN;
    return code_fit(&part->code, sm, check->cuda ? isa_of_cuda(check->cuda) : UINT32_MAX);
}

static bool fails_everywhere(const struct check *check, const struct part *part)
{
    for (size_t i = 0; i < check->judged.model_count; i++)
        if (fit_of(check, part, check->judged.models[i]) >= FIT_PTX)
            return is_too_new(check, part);
    return check->judged.model_count > 0 || is_too_new(check, part);
}

static enum severity severity_of_code(struct check *check, const struct part *part)
{
    bool all_fail = true;

    FOR_EACH_PART_OF (&check->survey, other)
        if (part_decides(check, other) && (other->code.count > 0 || other->kind != PART_LIBRARY))
            all_fail &= fails_everywhere(check, other);
    return fails_everywhere(check, part) ? severity_for(check, part, all_fail) : SEVERITY_WARNING;
}

/* What does not decide gets no word where the image fails anyway, and a few at most. */
static bool is_worth_telling(const struct check *check, const struct part *part)
{
    const struct report *report = &check->report;
    size_t told = 0;

    for (size_t i = 0; i < report->count; i++)
        told += equal(report->findings[i].id, report->id);
    if (part_decides(check, part))
        return told < MAX_LISTED || is_command(check, part);
    return told < MAX_LISTED && !report_first(report, SEVERITY_ERROR, 0);
}

static void remedy_driver_for(struct check *check, unsigned cuda, bool minor_will_do)
{
    const char *needed = first_driver_of(cuda, minor_will_do);

    remedy(&check->report, "# upgrade the driver%s%s, or use an image for CUDA %s or older",
           needed ? " to at least " : "", needed ? needed : "", cuda_text(check, check->cuda));
}

void cuda_too_new(struct check *check, struct report *report)
{
    struct judged *judged = &check->judged;
    struct error problem;

    FOR_EACH_PART_OF (&check->survey, part) {
        if (!is_too_new(check, part) || !is_worth_telling(check, part))
            continue;
        found(report, severity_of_code(check, part),
              "%s needs CUDA %s, and the driver serves up to %s", part_title(check, part),
              cuda_text(check, part->cuda), cuda_text(check, check->cuda));
        because(report, "the driver is %s", judged->driver ? judged->driver : "Windows'");
        remedy_driver_for(check, part->cuda, true);
    }
    if (!judged->driver || report_first(report, SEVERITY_ERROR, 0))
        return;
    if (check_requirements(&judged->machine, &judged->choice, &check->env, &problem) < 0) {
        found(report, SEVERITY_ERROR,
              "The image states a requirement that this driver and GPU do not meet");
        char *filler = strstr(problem.text, NEWEST_OF_BRANCH ",");
        if (filler)
            memmove(filler, filler + strlen(NEWEST_OF_BRANCH),
                    strlen(filler + strlen(NEWEST_OF_BRANCH)) + 1);
        because(report, "%.*s", (int)strcspn(problem.text, ";"), problem.text);
        remedy(report, "# upgrade the driver, or run it with -e NVIDIA_DISABLE_REQUIRE=1");
    }
}

void cuda_compatibility(struct check *check, struct report *report)
{
    if (report_first(report, SEVERITY_ERROR, 0))
        return;
    if (check->compat) {
        found(report, SEVERITY_INFO, "It runs through forward compatibility");
        because(report, "%s takes the place of the driver's libcuda", check->compat);
        return;
    }
    FOR_EACH_PART_OF (&check->survey, part) {
        if (!part_decides(check, part) || !check->cuda || part->cuda <= check->cuda ||
            is_too_new(check, part))
            continue;
        found(report, SEVERITY_INFO,
              "It runs through minor-version compatibility, which covers neither newer PTX nor "
              "newer calls");
        because(report, "%s is built with CUDA %s, and the driver serves %s",
                part_title(check, part), cuda_text(check, part->cuda),
                cuda_text(check, check->cuda));
        return;
    }
}

static void because_of_targets(struct check *check, const struct part *part)
{
    AUTO(strlist) names = {};

    code_list_targets(&part->code, &names);

    autofree char *list = strlist_join(&names, " ");
    if (names.count > 0)
        because(&check->report, "%s has %s", part->files.items[0], list);
    else
        because(&check->report, "CUDA %s has dropped that generation",
                cuda_text(check, part->cuda));
}

/* Calls back for each part and GPU that fit in that way. */
static void for_each_fit(struct check *check, enum fit fit,
                         void (*tell)(struct check *check, const struct part *part, unsigned sm))
{
    FOR_EACH_PART_OF (&check->survey, part)
        for (size_t i = 0; i < check->judged.model_count; i++)
            if (fit_of(check, part, check->judged.models[i]) == fit &&
                is_worth_telling(check, part) && (fit == FIT_NONE || !is_too_new(check, part)))
                tell(check, part, check->judged.models[i]);
}

static void tell_missing(struct check *check, const struct part *part, unsigned sm)
{
    const struct generation *generation = generation_of(sm);

    found(&check->report, severity_of_code(check, part), "%s has no code for %s (sm_%u)",
          part_title(check, part), generation->name, sm);
    because_of_targets(check, part);
    if (equal(part->name, "PyTorch") && sm >= 50 && generation->last_cuda)
        remedy(&check->report, "# use PyTorch's build for CUDA 12.6, which has sm_50 to sm_90");
    else
        remedy(&check->report, "# use a build with sm_%u, which takes CUDA %s%s%s", sm,
               generation->first_cuda, generation->last_cuda ? " to " : " or later",
               generation->last_cuda ? generation->last_cuda : "");
}

void arch_missing(struct check *check, struct report *)
{
    for_each_fit(check, FIT_NONE, tell_missing);
}

static void tell_too_new(struct check *check, const struct part *part, unsigned sm)
{
    unsigned isa = 0;

    for (size_t i = 0; i < part->code.count; i++)
        isa = part->code.targets[i].isa > isa ? part->code.targets[i].isa : isa;
    found(&check->report, severity_of_code(check, part),
          "%s has only PTX for sm_%u, and that is newer than the driver reads",
          part_title(check, part), sm);
    because_of_targets(check, part);
    because(&check->report, "the PTX is of version %u.%u, and the driver reads up to %u.%u",
            isa / 10, isa % 10, isa_of_cuda(check->cuda) / 10, isa_of_cuda(check->cuda) % 10);
    remedy_driver_for(check, cuda_of_isa(isa), false);
}

void ptx_too_new(struct check *check, struct report *)
{
    for_each_fit(check, FIT_PTX_TOO_NEW, tell_too_new);
}

static void tell_setting(struct check *check, const struct part *part, unsigned sm)
{
    bool needs_jit = fit_of(check, part, sm) == FIT_PTX;
    const char *name = needs_jit ? "CUDA_DISABLE_PTX_JIT" : "CUDA_FORCE_PTX_JIT";

    if (!equal(env_get(&check->env, name), "1") || part->code.count == 0 || part->code.damaged ||
        (!needs_jit && code_ptx_bytes(&part->code, sm) > 0))
        return;
    found(&check->report, severity_for(check, part, check->survey.part_count == 1),
          "The image sets %s, which leaves %s no code for sm_%u", name, part_title(check, part),
          sm);
    because_of_targets(check, part);
    remedy(&check->report, "# run it with -e %s=0", name);
}

void jit_setting(struct check *check, struct report *)
{
    for_each_fit(check, FIT_PTX, tell_setting);
    for_each_fit(check, FIT_CUBIN, tell_setting);
}

static void tell_jit(struct check *check, const struct part *part, unsigned sm)
{
    uint64_t bytes = code_ptx_bytes(&part->code, sm);

    if (report_first(&check->report, SEVERITY_ERROR, 0) ||
        (!part_decides(check, part) && (part->kind != PART_CORE_LIBRARY || bytes < LONG_JIT_BYTES)))
        return;
    found(&check->report, bytes < LONG_JIT_BYTES ? SEVERITY_INFO : SEVERITY_WARNING,
          "The driver must first compile %s for sm_%u%s", part_title(check, part), sm,
          bytes < LONG_JIT_BYTES ? "" : ", which can take minutes");
    because_of_targets(check, part);
    because(&check->report, "that is %s of PTX", format_size(bytes).text);
    remedy(&check->report, "# use a build with sm_%u, or keep ~/.nv/ComputeCache in a volume", sm);
}

void long_jit(struct check *check, struct report *)
{
    for_each_fit(check, FIT_PTX, tell_jit);
}
