/* Stands in for libFuzzer: gives a target each file that is named. */
#include <fcntl.h>

#include "base/file.h"
#include "fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        AUTO(buffer) input = {};
        struct error err;

        MUST(file_read(AT_FDCWD, argv[i], 1 << 24, &input, &err) == 0);
        puts(argv[i]);
        fflush(stdout);
        LLVMFuzzerTestOneInput((const uint8_t *)input.data, input.size);
    }
    return 0;
}
