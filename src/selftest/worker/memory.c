/* A pattern test of the free memory. */
#include "base/cleanup.h"
#include "base/text.h"
#include "selftest/worker/parts.h"
#include "selftest/worker/pattern.h"
#include "selftest/worker/record.h"

constexpr uint64_t LARGEST_PIECE = 4096 * MEBIBYTE;
constexpr uint64_t PAGE = 2 * MEBIBYTE;
constexpr uint64_t STRIPES = 0x5555555555555555;

/* Random words find addresses that alias. With their opposite, each bit has held both values.
 * Stripes set each bit against its neighbours. */
static const struct pattern passes[] = {
    {.mask = UINT64_MAX},
    {.mask = UINT64_MAX, .flip = UINT64_MAX},
    {.flip = STRIPES},
    {.flip = ~STRIPES},
};

struct piece {
    uint64_t memory, size, seed;
};

/* All is written before any is read, so that no cache answers. */
static void run_pass(struct gpu *gpu, const struct piece *pieces, size_t count,
                     struct pattern pattern)
{
    for (size_t i = 0; i < count; i++) {
        pattern.seed = pieces[i].seed;
        pattern_fill(gpu, nullptr, pieces[i].memory, pieces[i].size, pattern);
    }
    for (size_t i = 0; i < count; i++) {
        autofree char *what = xasprintf("piece %zu of the memory", i + 1);

        pattern.seed = pieces[i].seed;
        pattern_check(gpu, pieces[i].memory, pieces[i].size, pattern, what);
    }
}

void test_memory(const struct trial *, struct gpu *gpu)
{
    autofree struct piece *pieces = nullptr;
    uint64_t room = gpu_room(gpu) / PAGE * PAGE, held = 0;
    size_t count = 0;

    if (room == 0)
        gpu_fail(gpu, ENOMEM, "none of its memory can be spared");
    while (held < room && !gpu->fault.code) {
        uint64_t size = room - held < LARGEST_PIECE ? room - held : LARGEST_PIECE;
        uint64_t memory = gpu_allocate(gpu, size);

        if (gpu->fault.code == ENOMEM && held > 0) { /* not all that is free can be had */
            gpu->fault.code = 0;
            break;
        }
        *array_append(pieces, count) = (struct piece){memory, size, new_seed()};
        held += size;
    }
    /* The first use of a kernel compiles it, which is not to be timed. */
    if (count > 0)
        run_pass(gpu, &(struct piece){pieces->memory, PAGE, new_seed()}, 1, passes[0]);
    gpu_start_timer(gpu);
    for (size_t i = 0; i < LENGTH(passes); i++)
        run_pass(gpu, pieces, count, passes[i]);
    gpu_stop_timer(gpu);

    uint64_t moved = 2 * LENGTH(passes) * held;
    double seconds = gpu_read_timer(gpu);
    record_figure(gpu, "memory-tested", (double)held, nullptr);
    record_figure(gpu, "memory-speed", (double)moved / seconds, nullptr);
}
