#include "gpu/claim.h"

#include <fcntl.h>

#include "base/cleanup.h"

/* A GPU has a slot for itself and one for each MIG instance. A claim starts at the slot's first
 * byte, and its length is the holder's pid, which the kernel would not tell of such a lock. */
constexpr off_t SLOT = 1 << 24;
constexpr off_t SLOTS_A_GPU = 1024;
constexpr off_t CLAIMS = 1ll << 48;
constexpr off_t MARKS = 2 * CLAIMS;
constexpr off_t TURN = 3 * CLAIMS;
constexpr int TURN_MILLISECONDS = 2000;

int claims_open(const struct machine *machine)
{
    autofree char *path = host_locate(machine_nodes(machine), "/dev/nvidiactl");

    return path ? open(path, O_RDWR | O_CLOEXEC) : -1;
}

static off_t place_of(const struct machine *machine, struct chosen_gpu chosen)
{
    const struct gpu *gpu = &machine->gpus.items[chosen.gpu];
    off_t slot = gpu->minor * SLOTS_A_GPU;

    if (chosen.instance != WHOLE_GPU)
        slot += 1 + gpu->instances[chosen.instance].gpu_instance * MAX_INSTANCES +
                gpu->instances[chosen.instance].compute_instance;
    return slot * SLOT;
}

static bool lock(int claims, short type, off_t start, off_t length)
{
    return fcntl(claims, F_OFD_SETLK, &(struct flock){type, SEEK_SET, start, length}) == 0;
}

/* The length of somebody else's lock there, or 0. */
static off_t find_lock(int claims, off_t start, off_t length)
{
    struct flock found = {F_WRLCK, SEEK_SET, start, length};

    return fcntl(claims, F_OFD_GETLK, &found) == 0 && found.l_type != F_UNLCK ? found.l_len : 0;
}

/* An instance is taken with its GPU, and a GPU with any of its instances. */
static off_t find_in(off_t area, int claims, const struct machine *machine, struct chosen_gpu gpu)
{
    off_t whole = area + place_of(machine, (struct chosen_gpu){gpu.gpu, WHOLE_GPU});

    if (gpu.instance == WHOLE_GPU)
        return find_lock(claims, whole, SLOTS_A_GPU * SLOT);

    off_t length = find_lock(claims, area + place_of(machine, gpu), SLOT);
    return length ? length : find_lock(claims, whole, SLOT);
}

pid_t claim_holder(int claims, const struct machine *machine, struct chosen_gpu gpu)
{
    return (pid_t)find_in(CLAIMS, claims, machine, gpu);
}

bool claim_take(int claims, const struct machine *machine, struct chosen_gpu gpu)
{
    return lock(claims, F_WRLCK, CLAIMS + place_of(machine, gpu), getpid());
}

void claim_mark_chosen(int claims, const struct machine *machine, struct chosen_gpu gpu)
{
    lock(claims, F_RDLCK, MARKS + place_of(machine, gpu), 1);
}

bool claim_is_chosen(int claims, const struct machine *machine, struct chosen_gpu gpu)
{
    return find_in(MARKS, claims, machine, gpu) != 0;
}

/* A process that was suspended in its turn must not hold everyone up. */
void claims_begin_turn(int claims)
{
    for (int waited = 0; !lock(claims, F_WRLCK, TURN, 1) && waited < TURN_MILLISECONDS; waited++)
        usleep(1000);
}

void claims_end_turn(int claims)
{
    lock(claims, F_UNLCK, TURN, 1);
}
