/* A library that a hostile image preloads: it makes the file that TRAP names. */
#include <fcntl.h>
#include <stdlib.h>

__attribute__((constructor)) static void spring(void)
{
    const char *path = getenv("TRAP");

    if (path)
        creat(path, 0600);
}
