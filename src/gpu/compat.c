#include "gpu/compat.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/elf.h"
#include "base/json.h"
#include "base/text.h"
#include "host/version.h"

#define COMPAT_FOLDER "/usr/local/cuda/compat"
#define NOTE_OWNER "NVIDIA Corporation"
/* NVML's brands for data-centre and professional GPUs, as the libraries with a note list them. */
#define WITHOUT_A_NOTE "{\"device\": [1, 2, 7, 8, 9, 10, 11, 12, 13, 14]}"

constexpr int MAX_LIBRARIES = 64;

/* The note holds JSON that lists driver branches and brands. */
static json_object *read_terms(const struct tree *image, const char *path)
{
    const size_t start = sizeof(Elf64_Nhdr) + (sizeof NOTE_OWNER + 3) / 4 * 4;
    struct error ignored;
    autoclose int fd = tree_open(image, path, &ignored);
    AUTO(elf) elf = {};
    AUTO(buffer) note = {};

    if (fd < 0 || elf_open(&elf, fd) != ELF_SOUND)
        return nullptr;

    const Elf64_Shdr *section = elf_section(&elf, ".note.cuda.fwd_compatibility");
    if (!section)
        return json_tokener_parse(WITHOUT_A_NOTE);
    if (section->sh_size <= start ||
        !elf_read(&elf, section->sh_offset + start, section->sh_size - start, &note))
        return nullptr;
    return json_parse(note.data, strlen(note.data), "the note", &ignored);
}

static bool admits(json_object *terms, const char *key, int64_t value)
{
    json_object *list = json_get(terms, key, json_type_array);

    for (size_t i = 0; i < json_length(list); i++)
        if (json_object_get_int64(json_object_array_get_idx(list, i)) == value)
            return true;
    return terms && !list;
}

static bool works_here(struct machine *machine, const struct choice *choice,
                       const struct tree *image, const char *name)
{
    autofree char *path = path_join(COMPAT_FOLDER, name);
    autojson json_object *terms = read_terms(image, path);
    struct error ignored;

    if (!admits(terms, "driver", version_major(machine->gpus.driver_version)) ||
        machine_ask_nvml(machine, &ignored) < 0)
        return false;
    for (size_t i = 0; i < choice->count; i++)
        if (!admits(terms, "device", machine->gpus.items[choice->items[i].gpu].brand))
            return false;
    return true;
}

void add_compat_libraries(struct machine *machine, const struct choice *choice,
                          const struct tree *image, struct strlist *paths)
{
    AUTO(strlist) names = {};
    const char *library = nullptr;
    struct error ignored;

    tree_list(image, COMPAT_FOLDER, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        const char *version = after_prefix(names.items[i], "libcuda.so.");
        if (!version || !is_version(version) || !strchr(version, '.'))
            continue;
        if (library || version_major(version) <= version_major(machine->gpus.driver_version))
            return;
        library = names.items[i];
    }
    if (!library || !works_here(machine, choice, image, library))
        return;
    for (size_t i = 0; i < names.count && i < MAX_LIBRARIES; i++)
        if (fnmatch("lib*.so*", names.items[i], 0) == 0)
            strlist_adopt(paths, path_join(COMPAT_FOLDER, names.items[i]));
}
