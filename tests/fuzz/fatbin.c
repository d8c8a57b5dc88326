/* An ELF file: its tables, and the GPU code in it. */
#include "check/fatbin.h"

#include <sys/mman.h>

#include "base/file.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    autoclose int fd = memfd_create("elf", 0);
    AUTO(elf) elf = {};
    AUTO(elf_links) links = {};
    AUTO(code) code = {};
    AUTO(strlist) names = {};

    MUST(fd_write_all(fd, data, size) == 0);
    if (elf_open(&elf, fd) != ELF_SOUND)
        return 0;
    elf_read_links(&elf, &links);
    code_add_file(&code, &elf);
    code_list_targets(&code, &names);
    MUST(names.count <= code.count && (code.count > 0 || code_fit(&code, 90, 90) == FIT_NONE));
    return 0;
}
