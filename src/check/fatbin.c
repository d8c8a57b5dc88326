/* The layout is not documented. It was worked out from what nvcc makes for known targets. */
#include "check/fatbin.h"

#include <lz4.h>
#include <zstd.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "host/version.h"

#define MAGIC 0xba55ed50u

constexpr int KIND_PTX = 1;
constexpr int KIND_CUBIN = 2;
constexpr int FLAG_ZSTD = 0x8000;
constexpr int FLAG_ONE_GPU = 0x100000;
constexpr int FLAG_FAMILY = 0x200000;
constexpr int MAX_STEPS = 1000000;
constexpr int MAX_TARGETS = 256;
constexpr int MAX_STUB = 8192;
constexpr int LEAST_KERNEL = 1500; /* the bytes of a cubin that has one */
constexpr int MAX_EMPTY_PTX = 96;
constexpr int MAX_SAMPLE = 1 << 20;
/* A library has a few kernels for GPUs that it does not serve, and more for some than for
 * others. Code counts from this fraction of its largest target. */
constexpr int STRAY_FRACTION = 25;

struct container {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

struct entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t packed_size, options;
    uint16_t minor, major;
    uint32_t sm, name, name_size;
    uint64_t flags, unused, plain_size;
};

enum {
    LEAST_HEADER = offsetof(struct entry, unused)
};

struct walk {
    const struct elf *elf;
    struct code *code;
    size_t steps;
    bool sampled;
};

static void add_target(struct code *code, struct target target)
{
    for (struct target *known = code->targets; known && known < code->targets + code->count;
         known++) {
        if (known->sm == target.sm && known->scope == target.scope && known->isa == target.isa) {
            known->bytes += target.bytes;
            return;
        }
    }
    if (code->count < MAX_TARGETS)
        *array_append(code->targets, code->count) = target;
    else
        code->damaged = true;
}

static void raise_toolkit(struct code *code, unsigned toolkit)
{
    code->toolkit = toolkit > code->toolkit ? toolkit : code->toolkit;
}

/* From CUDA 12.8, a note names the release. Before that, the ELF header's version did. */
static void note_toolkit(struct code *code, const struct buffer *cubin)
{
    static const char words[] = "compilation tools, release ";
    const char *release = memmem(cubin->data, cubin->size, words, strlen(words));
    Elf64_Ehdr header = {};
    char *minor;

    memcpy(&header, cubin->data, cubin->size < sizeof header ? cubin->size : sizeof header);
    if (release) {
        unsigned long major = strtoul(release + strlen(words), &minor, 10);
        if (major < 100 && *minor == '.')
            raise_toolkit(code, (unsigned)(major * 10 + strtoul(minor + 1, nullptr, 10) % 10));
    } else if (header.e_version >= 80 && header.e_version < 130) {
        raise_toolkit(code, header.e_version);
    }
}

static void sample(struct walk *walk, const struct entry *entry, uint64_t payload)
{
    AUTO(buffer) stored = {};
    AUTO(buffer) plain = {};

    if (entry->packed_size > entry->size || entry->size > MAX_SAMPLE ||
        entry->plain_size > 8 * MAX_SAMPLE || !elf_read(walk->elf, payload, entry->size, &stored))
        return;
    walk->sampled = true;
    if (entry->packed_size) {
        char *out = buffer_reserve(&plain, entry->plain_size);
        size_t size = entry->flags & FLAG_ZSTD
                          ? ZSTD_decompress(out, entry->plain_size, stored.data, entry->packed_size)
                          : (size_t)LZ4_decompress_safe(stored.data, out, (int)entry->packed_size,
                                                        (int)entry->plain_size);
        out[plain.size = size > entry->plain_size ? 0 : size] = '\0'; /* errors are negative */
    }
    note_toolkit(walk->code, entry->packed_size ? &plain : &stored);
}

/* Linking with nvcc adds a cubin with no kernel, for its default target. */
static bool is_empty_entry(const struct walk *walk, const struct entry *entry, uint64_t payload)
{
    AUTO(buffer) cubin = {};

    if (entry->kind == KIND_PTX)
        return entry->plain_size > 0 && entry->plain_size <= MAX_EMPTY_PTX;
    if (entry->packed_size)
        return entry->plain_size > 0 && entry->plain_size < LEAST_KERNEL;
    return entry->size <= MAX_STUB && elf_read(walk->elf, payload, entry->size, &cubin) &&
           after_prefix(cubin.data, ELFMAG) &&
           memmem(cubin.data, cubin.size, ".shstrtab", strlen(".shstrtab")) &&
           !memmem(cubin.data, cubin.size, ".text.", strlen(".text."));
}

static void add_entry(struct walk *walk, const struct entry *entry, uint64_t payload)
{
    struct target target = {entry->sm, .bytes = entry->size + 1};

    if (entry->kind == KIND_CUBIN && !walk->sampled)
        sample(walk, entry, payload);
    if ((entry->kind != KIND_CUBIN && entry->kind != KIND_PTX) ||
        is_empty_entry(walk, entry, payload))
        return;
    if (entry->flags & (FLAG_ONE_GPU | FLAG_FAMILY))
        target.scope = entry->flags & FLAG_ONE_GPU ? 'a' : 'f';
    if (entry->kind == KIND_PTX)
        target.isa = entry->major * 10u + entry->minor % 10;
    walk->code->damaged |=
        entry->sm < 10 || entry->sm > 999 || (entry->kind == KIND_PTX && !target.isa);
    add_target(walk->code, target);
}

static bool read_header(struct walk *walk, uint64_t at, uint64_t end, void *out, size_t least,
                        size_t size)
{
    memset(out, 0, size);
    return walk->steps++ < MAX_STEPS && end - at >= least &&
           pread(walk->elf->fd, out, end - at < size ? end - at : size, (off_t)at) >=
               (ssize_t)least;
}

static bool walk_entries(struct walk *walk, uint64_t at, uint64_t end)
{
    for (struct entry entry; at < end; at += entry.header_size + entry.size) {
        if (!read_header(walk, at, end, &entry, LEAST_HEADER, sizeof entry) ||
            entry.header_size < LEAST_HEADER || entry.header_size > end - at ||
            entry.size > end - at - entry.header_size)
            return false;
        if (entry.header_size < sizeof entry)
            entry.plain_size = 0;
        add_entry(walk, &entry, at + entry.header_size);
    }
    return true;
}

static bool walk_containers(struct walk *walk, uint64_t at, uint64_t end)
{
    for (struct container container; at < end;) {
        if (!read_header(walk, at, end, &container, 1, sizeof container))
            return false;
        if (container.magic == 0) {
            at += sizeof container.magic;
            continue;
        }
        if (container.magic != MAGIC || container.header_size < sizeof container ||
            container.header_size > end - at || container.size > end - at - container.header_size)
            return false;
        at += container.header_size;
        if (!walk_entries(walk, at, at + container.size))
            return false;
        at += container.size;
    }
    return true;
}

void code_add_file(struct code *code, const struct elf *elf)
{
    const Elf64_Shdr *section = elf_section(elf, ".nv_fatbin");
    AUTO(code) own = {};
    struct walk walk = {elf, &own};

    if (!section)
        return;
    code->damaged |=
        !walk_containers(&walk, section->sh_offset, section->sh_offset + section->sh_size) ||
        own.damaged;
    for (size_t i = 0; i < own.count; i++) {
        add_target(code, own.targets[i]);
        raise_toolkit(code, own.toolkit ? own.toolkit : cuda_of_isa(own.targets[i].isa));
    }
}

void code_clear(struct code *code)
{
    free(code->targets);
    *code = (struct code){};
}

/* Jetson's parts share no cubins with the others. */
static bool is_tegra(unsigned sm)
{
    return sm == 32 || sm == 53 || sm == 62 || sm == 72 || sm == 87 || sm == 101;
}

static bool runs_on(const struct target *target, unsigned sm)
{
    if (target->scope == 'a' || target->sm >= sm)
        return target->sm == sm;
    return (target->isa && !target->scope) || (target->sm / 10 == sm / 10 && !is_tegra(target->sm));
}

static uint64_t least_bytes(const struct code *code)
{
    uint64_t largest = 0;

    for (size_t i = 0; i < code->count; i++)
        largest = code->targets[i].bytes > largest ? code->targets[i].bytes : largest;
    return largest / STRAY_FRACTION + 1;
}

/* Of the targets that run on a GPU and whose ISA is within the bounds. */
static uint64_t usable_bytes(const struct code *code, unsigned sm, unsigned first_isa,
                             unsigned last_isa)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < code->count; i++)
        if (runs_on(&code->targets[i], sm) && code->targets[i].isa >= first_isa &&
            code->targets[i].isa <= last_isa)
            bytes += code->targets[i].bytes;
    return bytes;
}

enum fit code_fit(const struct code *code, unsigned sm, unsigned newest_isa)
{
    uint64_t least = least_bytes(code);

    if (usable_bytes(code, sm, 0, 0) >= least)
        return FIT_CUBIN;
    if (usable_bytes(code, sm, 1, newest_isa) >= least)
        return FIT_PTX;
    return code_ptx_bytes(code, sm) >= least ? FIT_PTX_TOO_NEW : FIT_NONE;
}

uint64_t code_ptx_bytes(const struct code *code, unsigned sm)
{
    return usable_bytes(code, sm, 1, UINT32_MAX);
}

static int by_kind_and_sm(const void *a, const void *b)
{
    const struct target *first = a, *second = b;

    if (!first->isa != !second->isa)
        return first->isa ? 1 : -1;
    return first->sm != second->sm ? (first->sm > second->sm) - (first->sm < second->sm)
                                   : first->scope - second->scope;
}

void code_list_targets(const struct code *code, struct strlist *names)
{
    if (code->count > 0)
        qsort(code->targets, code->count, sizeof *code->targets, by_kind_and_sm);
    for (size_t i = 0; i < code->count; i++) {
        const struct target *target = &code->targets[i];
        autofree char *name = xasprintf("%s_%u%.1s", target->isa ? "compute" : "sm", target->sm,
                                        (char[]){target->scope, 0});

        if (target->bytes >= least_bytes(code) && !strlist_contains(names, name))
            strlist_add(names, name);
    }
}
