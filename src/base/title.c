#include "base/title.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/strlist.h"

static char *start;
static size_t command_size, whole_size;

/* The kernel has laid the words and the variables end to end. */
[[gnu::constructor]] static void measure(int, char **words, char **variables)
{
    char *end = start = words[0];

    for (; *words && *words == end; words++)
        end += strlen(end) + 1;
    command_size = (size_t)(end - start);
    for (; *variables && *variables == end; variables++)
        end += strlen(end) + 1;
    whole_size = (size_t)(end - start);
}

static void move_environment()
{
    static struct strlist moved;

    if (moved.count > 0)
        return;
    for (char **entry = environ; *entry; entry++)
        strlist_add(&moved, *entry);
    if (moved.count > 0)
        environ = moved.items;
}

/* If a command line does not end in NUL, the kernel reads on into the variables. */
void set_process_title(const char *title)
{
    size_t size = strlen(title) < command_size ? command_size : whole_size;

    if (size > command_size)
        move_environment();
    if (size > 0)
        strncpy(start, title, size - 1);
}
