/* What --with adds: Docker, and what builds programs for the GPUs on the host itself. */
#include "host/version.h"
#include "setup/packages.h"
#include "setup/repositories.h"
#include "setup/setup.h"
#include "setup/units.h"

#define CUDA_PROFILE "/etc/profile.d/gpubox-cuda.sh"
#define BASHRC "/etc/bash.bashrc"
#define WRITTEN "# Written by 'gpubox setup'.\n"

constexpr int FIRST_FOR_DEBIANS_TOOLKIT = 520; /* of the driver's branches */

bool debians_toolkit_serves(struct setup *setup)
{
    unsigned release = distribution_release(setup->plan);
    unsigned cuda = release == 12 ? 118 : release == 13 ? 124 : 0;
    const struct driver_need *need = &setup->need;

    return !wants_extra(setup, "cudnn") && !wants_extra(setup, "nccl") &&
           (!wants_extra(setup, "cuda-toolkit") ||
            (cuda && (!setup->wish.cuda || setup->wish.cuda == cuda) &&
             cuda >= cuda_number(generation_of(need->newest_sm)->first_cuda) &&
             (!need->oldest_sm || need->oldest_sm >= 50)));
}

static void plan_docker(struct setup *setup)
{
    struct plan *plan = setup->plan;
    enum family family = setup->exam->distribution->family;

    if (program_path(setup->exam, "dockerd") && !plan_resumes(plan, "with-docker"))
        return;
    plan_about(plan, "with-docker", "Install Docker");
    if (family == RHEL)
        plan_dnf_repository(plan, "https://download.docker.com/linux/rhel/docker-ce.repo");
    /* Debian 13 only recommends the client. */
    plan_install_all(plan,
                     uses_apt(plan)   ? "docker.io"
                     : family == RHEL ? "docker-ce"
                                      : "moby-engine",
                     true);
    if (!uses_apt(plan))
        plan_service(plan, "docker.service", true);
}

static void plan_paths(struct plan *plan, const char *name, const char *home, const char *more,
                       const char *libraries)
{
    struct exam *exam = &plan->exam;

    plan_file(plan, say(exam, "/etc/profile.d/gpubox-%s.sh", name),
              say(exam,
                  WRITTEN "%2$scase \":$PATH:\" in\n*:%1$s/bin:*) ;;\n"
                          "*) export PATH=\"%1$s/bin:$PATH\" ;;\nesac\n",
                  home, more));
    plan_file(plan, say(exam, "/etc/ld.so.conf.d/gpubox-%s.conf", name),
              say(exam, "%s/%s\n", home, libraries));
    if (plan_has_topic(plan, plan->topic) || plan_resumes(plan, plan->topic))
        plan_refresh(plan, "ldconfig");
}

/* On Debian and Ubuntu, only a login shell reads /etc/profile.d, and a new terminal is none. */
static void plan_bashrc(struct plan *plan)
{
    const char *text = exists(&plan->exam, BASHRC) ? plan_read(plan, BASHRC) : nullptr;

    if (text && !strstr(text, CUDA_PROFILE))
        plan_edit(plan, BASHRC,
                  say(&plan->exam, "%s%s[ ! -r " CUDA_PROFILE " ] || . " CUDA_PROFILE "\n", text,
                      !*text || ends_with(text, "\n") ? "" : "\n"));
}

/* The newest that the driver and the oldest card serve. A later minor version runs on an earlier
 * one's driver, so where the repository starts later in that series, its first is taken. */
static unsigned choose_cuda(struct setup *setup, const struct nvidia_repository *repository)
{
    const struct generation *oldest = generation_of(setup->need.oldest_sm);
    unsigned branch = setup->driver.branch ? setup->driver.branch : USUAL_BRANCH;
    bool exact;
    unsigned cuda = cuda_number(cuda_of_driver(say(setup->exam, "%u", branch), &exact));

    if (setup->wish.cuda)
        return setup->wish.cuda;
    if (setup->need.oldest_sm && oldest->last_cuda && cuda > cuda_number(oldest->last_cuda))
        cuda = cuda_number(oldest->last_cuda);
    if (cuda == 127) /* only a driver has that version */
        cuda = 126;
    return cuda / 10 == repository->first_cuda / 10 && cuda < repository->first_cuda
               ? repository->first_cuda
               : cuda;
}

static void plan_toolkit(struct setup *setup, unsigned cuda)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;
    const struct generation *newest = generation_of(setup->need.newest_sm);
    /* The repository for each Fedora has only the versions of its day. */
    bool is_any = exam->distribution->family == FEDORA && !setup->wish.cuda;
    const char *home =
        is_any ? "/usr/local/cuda" : say(exam, "/usr/local/cuda-%s", cuda_label(cuda).text);

    if (cuda < cuda_number(newest->first_cuda))
        plan_note(plan, "CUDA %s cannot compile for %s GPUs; %s can.", cuda_label(cuda).text,
                  newest->name, newest->first_cuda);
    plan_about(plan, "with-cuda", "Install the CUDA toolkit%s%s, and put nvcc on the PATH",
               is_any ? "" : " ", is_any ? "" : cuda_label(cuda).text);
    plan_install(plan, say(exam, "%s cuda-toolkit%s", uses_apt(plan) ? "g++" : "gcc-c++",
                           is_any ? "" : say(exam, "-%u-%u", cuda / 10, cuda % 10)));
    plan_bashrc(plan);
    plan_paths(plan, "cuda", home, say(exam, "export CUDA_HOME=\"${CUDA_HOME:-%s}\"\n", home),
               "lib64");
}

/* NCCL's packages have one name for all versions of CUDA, and one for another must not step in. */
static void plan_nccl(struct plan *plan, const char *cuda)
{
    struct exam *exam = &plan->exam;

    plan_about(plan, "with-nccl", "Install NCCL for CUDA %s", cuda);
    if (uses_apt(plan))
        plan_file(plan, "/etc/apt/preferences.d/gpubox-nccl",
                  say(exam,
                      WRITTEN "Package: libnccl2 libnccl-dev\nPin: version *+cuda%s\n"
                              "Pin-Priority: 990\n\n"
                              "Package: libnccl2 libnccl-dev\nPin: version *\nPin-Priority: -1\n",
                      cuda));
    plan_install(plan, uses_apt(plan)
                           ? "libnccl2 libnccl-dev"
                           : say(exam, "libnccl-2.*-*+cuda%1$s libnccl-devel-2.*-*+cuda%1$s", cuda))
        ->advice =
        "NVIDIA may have no NCCL for that CUDA on this distribution; name another with --cuda";
}

static void plan_cuda(struct setup *setup)
{
    struct plan *plan = setup->plan;
    struct exam *exam = setup->exam;
    const struct nvidia_repository *repository = nvidia_repository_of(plan);
    bool has_libraries = wants_extra(setup, "cudnn") || wants_extra(setup, "nccl");

    /* Debian's toolkit would bring Debian's driver along, so it goes only with that. */
    if (exam->distribution->family == DEBIAN && setup->driver.origin == FROM_DISTRIBUTION &&
        setup->driver.branch >= FIRST_FOR_DEBIANS_TOOLKIT && debians_toolkit_serves(setup)) {
        plan_about(plan, "with-cuda", "Install Debian's CUDA toolkit");
        if (!setup->driver.packages)
            plan_own_repositories(plan);
        plan_install(plan, "nvidia-cuda-toolkit");
        return;
    }

    unsigned cuda = repository ? choose_cuda(setup, repository) : 0;
    if (!repository || cuda < repository->first_cuda) {
        plan_refuse(plan,
                    "NVIDIA has no packages of CUDA%s%s for this distribution; run it from an "
                    "image such as nvidia/cuda",
                    cuda ? " " : "", cuda ? cuda_label(cuda).text : "");
        return;
    }
    if (has_libraries && exam->distribution->family == FEDORA)
        plan_refuse(plan,
                    "NVIDIA has no packages of cuDNN and NCCL for Fedora; pip has them, as "
                    "nvidia-cudnn-cu%1$u and nvidia-nccl-cu%1$u",
                    cuda / 10);
    plan_about(plan, "with-cuda", "Add NVIDIA's repository");
    plan_nvidia_repository(plan, setup->driver.origin == FROM_NVIDIA);
    if (wants_extra(setup, "cuda-toolkit"))
        plan_toolkit(setup, cuda);
    plan_about(plan, "with-cudnn", "Install cuDNN 9 for CUDA %u", cuda / 10);
    if (wants_extra(setup, "cudnn"))
        plan_install(plan, say(exam, "cudnn9-cuda-%u", cuda / 10));
    if (wants_extra(setup, "nccl"))
        plan_nccl(plan, say(exam, "%s", cuda_label(cuda).text));
}

void plan_extras(struct setup *setup)
{
    struct plan *plan = setup->plan;

    if (wants_extra(setup, "docker"))
        plan_docker(setup);
    if (wants_extra(setup, "cuda-toolkit") || wants_extra(setup, "cudnn") ||
        wants_extra(setup, "nccl"))
        plan_cuda(setup);
    if (!wants_extra(setup, "openmpi"))
        return;
    plan_about(plan, "with-openmpi", "Install Open MPI, with mpirun on the PATH");
    plan_install(plan, uses_apt(plan) ? "openmpi-bin libopenmpi-dev" : "openmpi openmpi-devel");
    if (!uses_apt(plan))
        plan_paths(plan, "openmpi", "/usr/lib64/openmpi", "", "lib");
}
