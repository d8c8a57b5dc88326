#include "selftest/worker/pattern.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"

constexpr uint64_t WORD = sizeof(uint64_t);
constexpr uint64_t TRIAL_WORDS = 16384;

uint64_t new_seed()
{
    static uint64_t calls;

    return random_word((uint64_t)(clock_now() * 1e9), ++calls);
}

struct pattern new_pattern()
{
    return (struct pattern){new_seed(), UINT64_MAX};
}

void pattern_fill(struct gpu *gpu, void *stream, uint64_t memory, uint64_t size,
                  struct pattern pattern)
{
    gpu_launch(gpu, stream, KERNEL_FILL, blocks_for(size / WORD), memory, size / WORD, pattern.seed,
               pattern.mask, pattern.flip);
}

void tally_reset(struct gpu *gpu)
{
    static const struct tally clean = {.first = UINT64_MAX};

    CUDA(gpu, cuMemcpyHtoDAsync, gpu->tally, &clean, sizeof clean, nullptr);
}

struct tally tally_read(struct gpu *gpu)
{
    struct tally found = {};

    gpu_read(gpu, &found, gpu->tally, sizeof found);
    return found;
}

static void judge(struct gpu *gpu, struct tally found, uint64_t size, const char *what)
{
    if (found.wrong > 0)
        gpu_fail(gpu, EIO,
                 "wrong result in %s: %" PRIu64 " of %" PRIu64 " words, the first at byte %" PRIu64,
                 what, found.wrong, size / WORD, found.first * WORD);
}

void pattern_check(struct gpu *gpu, uint64_t memory, uint64_t size, struct pattern pattern,
                   const char *what)
{
    tally_reset(gpu);
    gpu_launch(gpu, nullptr, KERNEL_CHECK, blocks_for(size / WORD), gpu->tally, memory, size / WORD,
               pattern.seed, pattern.mask, pattern.flip);
    judge(gpu, tally_read(gpu), size, what);
}

void pattern_check_host(struct gpu *gpu, const uint64_t *words, uint64_t size,
                        struct pattern pattern, const char *what)
{
    struct tally found = {};

    CUDA(gpu, cuCtxSynchronize);
    if (gpu->fault.code)
        return;
    for (uint64_t i = 0; i < size / WORD; i++)
        if (words[i] != ((random_word(pattern.seed, i) & pattern.mask) ^ pattern.flip) &&
            found.wrong++ == 0)
            found.first = i;
    judge(gpu, found, size, what);
}

uint64_t try_kernel(struct gpu *gpu)
{
    constexpr uint64_t size = TRIAL_WORDS * WORD;
    autofree uint64_t *words = xcalloc(TRIAL_WORDS, WORD);
    struct pattern pattern = new_pattern();
    uint64_t memory = gpu_allocate(gpu, size);

    pattern_fill(gpu, nullptr, memory, size, pattern);
    gpu_read(gpu, words, memory, size);
    pattern_check_host(gpu, words, size, pattern, "a first kernel");
    return TRIAL_WORDS;
}
