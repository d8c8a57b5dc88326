#include "sandbox/terminal.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"

constexpr int INPUT_SIZE = 1 << 16;

static void copy_size_to(int master)
{
    struct winsize size;

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && ioctl(master, TIOCSWINSZ, &size) == 0)
            return;
}

int terminal_create(int *master)
{
    if ((*master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        unlockpt(*master) < 0)
        return -1;
    copy_size_to(*master);
    return ioctl(*master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
}

void relay_begin(struct relay *relay, int master, bool interactive)
{
    *relay = (struct relay){master, interactive, .input = xmalloc(INPUT_SIZE)};
    fcntl(master, F_SETFL, O_NONBLOCK);
    if (interactive && tcgetattr(STDIN_FILENO, &relay->cooked) == 0) {
        struct termios raw = relay->cooked;
        cfmakeraw(&raw);
        relay->is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    }
}

void relay_begin_input(struct relay *relay, int pipe)
{
    *relay =
        (struct relay){pipe, .reads_input = true, .is_pipe = true, .input = xmalloc(INPUT_SIZE)};
}

void relay_prepare(const struct relay *relay, struct pollfd events[RELAY_EVENTS])
{
    bool pending = relay->input_size > 0;

    events[0] = (struct pollfd){relay->reads_input && !pending ? STDIN_FILENO : -1, POLLIN};
    events[1] = (struct pollfd){relay->output_ended ? -1 : relay->master,
                                pending ? POLLIN | POLLOUT : POLLIN};
}

/* Returns whether there was any. */
static bool copy_output(struct relay *relay)
{
    char bytes[16384];
    ssize_t size = read(relay->master, bytes, sizeof bytes);

    if (size > 0 && fd_write_all(STDOUT_FILENO, bytes, (size_t)size) < 0)
        close_fd(&relay->master); /* nobody listens, which hangs the container's terminal up */
    relay->output_ended = size == 0 || (size < 0 && errno != EAGAIN);
    return size > 0;
}

static void end_input(struct relay *relay)
{
    close_fd(&relay->master);
    relay->reads_input = false;
    relay->input_size = 0;
}

void relay_step(struct relay *relay, const struct pollfd events[RELAY_EVENTS])
{
    if (relay->is_pipe && events[1].revents & POLLERR) /* nobody reads it any more */
        return end_input(relay);
    if (events[0].revents) {
        ssize_t size = read(STDIN_FILENO, relay->input, INPUT_SIZE);

        if (size <= 0 && relay->is_pipe)
            return end_input(relay);
        relay->reads_input = size > 0;
        relay->input_size = size > 0 ? (size_t)size : 1;
        if (size <= 0)
            relay->input[0] = CEOF;
    }
    if (events[1].revents & POLLOUT) {
        ssize_t size = write(relay->master, relay->input, relay->input_size);
        if (size > 0)
            memmove(relay->input, relay->input + size, relay->input_size -= (size_t)size);
    }
    if (events[1].revents & ~POLLOUT)
        copy_output(relay);
}

void relay_resize(const struct relay *relay)
{
    copy_size_to(relay->master);
}

void relay_clear(struct relay *relay)
{
    while (relay->master >= 0 && !relay->is_pipe && copy_output(relay))
        continue;
    close_fd(&relay->master);
    free(relay->input);
    if (relay->is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &relay->cooked);
}
