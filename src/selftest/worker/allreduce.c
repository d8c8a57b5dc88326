/* NCCL's all-reduce, as nccl-tests measures it. Each GPU of each of the job's ranks is one of
 * NCCL's ranks, which are called members here. */
#include <inttypes.h>
#include <limits.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/strlist.h"
#include "base/text.h"
#include "selftest/worker/meeting.h"
#include "selftest/worker/nccl.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/record.h"
#include "selftest/worker/sensors.h"

constexpr double LONGEST_SILENCE = 2; /* seconds */

/* What each rank tells the others. Those of rank 0 count for `id` and `seed`. */
struct introduction {
    struct nccl_id id;
    uint64_t seed, gpu_count;
    uint64_t room;              /* for one buffer */
    char uuid[40], address[16]; /* of its first GPU */
    int fault_code;
    char fault_text[256];
};

struct outcome {
    double seconds;
    uint64_t wrong;
};

struct member {
    struct gpu *gpu;
    void *communicator;
    uint64_t input, output;
};

struct group {
    const struct trial *trial;
    struct gpu *first; /* keeps the time, and the faults that belong to no GPU */
    struct meeting meeting;
    struct member *members; /* of this rank */
    uint64_t size, offset;  /* of all members, and the number of our first */
    uint64_t seed, most_bytes;
    unsigned nvlinks; /* the fewest from our first GPU to another member */
};

#define FOR_EACH_MEMBER(name)                                                                      \
    for (struct member * (name) = group->members; (name) < group->members + group->trial->count;   \
         (name)++)

static void group_clear(struct group *group)
{
    meeting_clear(&group->meeting);
    free(group->members);
}

static bool is_sound(const struct group *group)
{
    return !first_at_fault(group->trial);
}

/* It goes on after a fault, so that the other ranks hear of that. */
static bool share(struct group *group, void *all, size_t size)
{
    struct error err;

    if (meeting_share(&group->meeting, all, size, &err) == 0)
        return true;
    gpu_fail(group->first, err.code, "%s", err.text);
    return false;
}

static void introduce(struct group *group, struct introduction *self)
{
    const struct gpu *culprit = first_at_fault(group->trial);

    self->seed = new_seed();
    self->gpu_count = group->trial->count;
    memcpy(self->uuid, group->first->uuid, sizeof self->uuid);
    memcpy(self->address, group->first->address, sizeof self->address);
    if (culprit) {
        self->fault_code = culprit->fault.code;
        memcpy(self->fault_text, culprit->fault.text, sizeof self->fault_text - 1);
    }
}

static bool hear_faults(struct group *group, struct introduction *all)
{
    introduce(group, &all[group->meeting.rank]);
    if (!share(group, all, sizeof *all))
        return false;
    for (size_t rank = 0; rank < group->meeting.size && is_sound(group); rank++)
        if (all[rank].fault_code)
            gpu_fail(group->first, all[rank].fault_code, "rank %zu: %.255s", rank,
                     all[rank].fault_text);
    return is_sound(group);
}

/* NCCL refuses two ranks on one GPU, unless it takes them for different hosts. */
static void find_place(struct group *group, const struct introduction *all)
{
    size_t self = group->meeting.rank;
    autofree char *host = xasprintf("gpubox-rank-%zu", self);
    bool any_share = false;

    for (size_t rank = 0; rank < group->meeting.size; rank++) {
        bool shares = rank != self && memcmp(all[rank].uuid, all[self].uuid, sizeof all->uuid) == 0;

        any_share |= shares;
        group->offset += rank < self ? all[rank].gpu_count : 0;
        group->size += all[rank].gpu_count;
    }
    if (!any_share)
        return;
    setenv("NCCL_HOSTID", host, 0);
    group->first->is_shared = true;
    record_note("ranks share a GPU, so NCCL was told that they are on different hosts");
}

static void make_room(struct group *group, struct introduction *self)
{
    self->room = UINT64_MAX;
    FOR_EACH_MEMBER(member)
    {
        gpu_use(member->gpu);

        uint64_t room = gpu_room(member->gpu) / 3; /* NCCL needs some too */
        self->room = room < self->room ? room : self->room;
    }
    nccl_load(group->first);
    if (group->meeting.rank == 0)
        NCCL(group->first, ncclGetUniqueId, &self->id);
}

static void choose_largest(struct group *group, const struct introduction *all)
{
    const struct settings *settings = &group->trial->settings;

    group->most_bytes = settings->most;
    for (size_t rank = 0; rank < group->meeting.size; rank++)
        group->most_bytes = all[rank].room < group->most_bytes ? all[rank].room : group->most_bytes;
    if (group->most_bytes < settings->least)
        gpu_fail(group->first, ENOMEM, "there is room for only %s",
                 format_size(group->most_bytes).text);
    else if (group->most_bytes < settings->most)
        record_note("the memory has room for sizes up to %s", format_size(group->most_bytes).text);
}

/* A bridge joins only two cards, and a ring is as slow as its slowest step. Each count takes dozens
 * of NVML's calls, and a large job's hosts repeat the same few addresses. */
static unsigned fewest_nvlinks(const struct group *group, const struct introduction *all)
{
    AUTO(strlist) peers = {};
    unsigned fewest = UINT_MAX;

    for (size_t i = 1; i < group->trial->count; i++)
        strlist_add(&peers, group->members[i].gpu->address);
    for (size_t rank = 0; rank < group->meeting.size; rank++) {
        autofree char *address = xstrndup(all[rank].address, sizeof all->address);

        if (rank != group->meeting.rank && !strlist_contains(&peers, address))
            strlist_add(&peers, address);
    }
    for (size_t i = 0; i < peers.count; i++) {
        unsigned count = sensors_nvlinks(group->first, peers.items[i]);

        fewest = count < fewest ? count : fewest;
    }
    return fewest;
}

/* No rank creates a context before all have looked for other users of their GPUs. */
static void form(struct group *group)
{
    autofree struct introduction *all = xcalloc(group->meeting.size, sizeof *all);

    if (!hear_faults(group, all))
        return;
    find_place(group, all);
    make_room(group, &all[group->meeting.rank]);
    if (!hear_faults(group, all))
        return;
    group->seed = all[0].seed;
    choose_largest(group, all);
    group->nvlinks = fewest_nvlinks(group, all);
    NCCL(group->first, ncclGroupStart);
    FOR_EACH_MEMBER(member)
    {
        if (!is_sound(group))
            return;
        gpu_use(member->gpu);
        member->input = gpu_allocate(member->gpu, group->most_bytes);
        member->output = gpu_allocate(member->gpu, group->most_bytes);
        NCCL(member->gpu, ncclCommInitRank, &member->communicator, (int)group->size, all[0].id,
             (int)(group->offset + (uint64_t)(member - group->members)));
    }
    if (is_sound(group))
        NCCL(group->first, ncclGroupEnd);
}

static void reduce(struct group *group, uint64_t count, bool in_place)
{
    if (!is_sound(group))
        return;
    NCCL(group->first, ncclGroupStart);
    FOR_EACH_MEMBER(member)
    NCCL(group->first, ncclAllReduce, member->input, in_place ? member->input : member->output,
         count, NCCL_FLOAT, NCCL_SUM, member->communicator, member->gpu->streams[0]);
    NCCL(group->first, ncclGroupEnd);
}

/* It also warms up for that size. */
static uint64_t count_wrong(struct group *group, uint64_t count, bool in_place)
{
    uint64_t wrong = 0, seed = group->seed += group->size, own = seed + group->offset;

    FOR_EACH_MEMBER(member)
    {
        gpu_use(member->gpu);
        gpu_launch(member->gpu, nullptr, KERNEL_FILL_NUMBERS, blocks_for(count), member->input,
                   count, sizeof(float), own++, SUMMAND_RANGE, 1);
    }
    reduce(group, count, in_place);
    FOR_EACH_MEMBER(member)
    {
        gpu_use(member->gpu);
        tally_reset(member->gpu);
        gpu_launch(member->gpu, nullptr, KERNEL_CHECK_SUMS, blocks_for(count), member->gpu->tally,
                   in_place ? member->input : member->output, count, seed, group->size);
        wrong += tally_read(member->gpu).wrong;
    }
    return wrong;
}

/* `estimate` is at least the seconds of one. */
static double time_rounds(struct group *group, uint64_t count, bool in_place, double estimate)
{
    uint64_t rounds = group->trial->settings.rounds;

    gpu_use(group->first);
    reduce(group, count, in_place); /* after which the ranks are in step */
    gpu_start_timer(group->first);
    for (uint64_t i = 0, queued = 0; i < rounds; i++) {
        reduce(group, count, in_place);
        if ((double)++queued * estimate > LONGEST_SILENCE) { /* a slow network is no hang */
            CUDA(group->first, cuCtxSynchronize);
            record_waiting(nullptr);
            queued = 0;
        }
    }
    gpu_stop_timer(group->first);
    return gpu_read_timer(group->first) / (double)rounds;
}

/* The mean time of all ranks, and the sum of their wrong values. */
static struct outcome measure(struct group *group, uint64_t count, bool in_place)
{
    autofree struct outcome *all = xcalloc(group->meeting.size, sizeof *all);
    struct outcome total = {};
    double start = clock_now();

    all[group->meeting.rank].wrong = count_wrong(group, count, in_place);
    all[group->meeting.rank].seconds = time_rounds(group, count, in_place, clock_now() - start);
    if (is_sound(group))
        share(group, all, sizeof *all);
    for (size_t rank = 0; rank < group->meeting.size; rank++) {
        total.seconds += all[rank].seconds / (double)group->meeting.size;
        total.wrong += all[rank].wrong;
    }
    return total;
}

static void record_row(const struct group *group, uint64_t count, const struct outcome ways[2])
{
    record_begin("row");
    record_number("count", (double)count);
    record_number("ranks", (double)group->size);
    record_number("seconds", ways[0].seconds);
    record_number("wrong", (double)ways[0].wrong);
    record_number("secondsInPlace", ways[1].seconds);
    record_number("wrongInPlace", (double)ways[1].wrong);
    record_end();
}

static void record_speed(const struct group *group, uint64_t bytes, double seconds)
{
    double size = (double)group->size, speed = (double)bytes / seconds;
    /* Alone, it is a copy within the GPU. Else it is nccl-tests' "busbw". */
    bool began = size == 1
                     ? figure_begin(group->first, "allreduce-copy", 2 * speed)
                     : figure_begin(group->first, "allreduce-bus", speed * 2 * (size - 1) / size);
    if (!began)
        return;
    record_number("bytes", (double)bytes);
    record_number("ranks", size);
    record_link(group->first);
    if (size > 1)
        record_number("nvlinks", group->nvlinks);
    record_end();
}

static void sweep(struct group *group)
{
    const struct settings *settings = &group->trial->settings;
    uint64_t wrong = 0;

    count_wrong(group, 1, false); /* NCCL connects at its first use, which is not to be timed */
    for (uint64_t bytes = settings->least; bytes <= group->most_bytes; bytes *= settings->factor) {
        uint64_t count = bytes / sizeof(float);
        struct outcome ways[2];

        for (int in_place = 0; in_place < 2; in_place++)
            ways[in_place] = measure(group, count, in_place);
        if (!is_sound(group))
            return;
        wrong += ways[0].wrong + ways[1].wrong;
        record_row(group, count, ways);
        if (bytes == settings->least)
            record_figure(group->first, "allreduce-latency", ways[0].seconds,
                          format_size(bytes).text);
        if (bytes * settings->factor > group->most_bytes)
            record_speed(group, bytes, ways[0].seconds);
    }
    if (wrong > 0)
        gpu_fail(group->first, EIO, "wrong result in %" PRIu64 " of the sums", wrong);
}

void test_allreduce(const struct trial *trial)
{
    AUTO(group)
    group = {trial, trial->gpus, .members = xcalloc(trial->count, sizeof(struct member))};
    autofree char *ranks = xasprintf("all ranks to reach port %" PRIu64
                                     " of %s; MASTER_ADDR and MASTER_PORT choose another",
                                     trial->settings.port, trial->settings.master);
    struct error err;

    for (size_t i = 0; i < trial->count; i++)
        group.members[i].gpu = &trial->gpus[i];
    if (trial->settings.ranks > 1)
        record_waiting(ranks);
    if (meeting_open(&group.meeting, &trial->settings, &err) < 0) {
        group.first->fault = err;
        return;
    }
    record_waiting(nullptr);
    form(&group);
    if (is_sound(&group))
        sweep(&group);
}
