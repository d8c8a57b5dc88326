/* The pty of a container that has one, and the copying between it and the caller. */
#pragma once

#include <poll.h>
#include <stddef.h>
#include <termios.h>

/* In the container: makes a pty of the size of the caller's terminal. Returns the other end. */
int terminal_create(int *master);

struct relay {
    int master; /* -1 until it has begun */
    bool reads_input, output_ended, is_raw, is_pipe;
    struct termios cooked;
    char *input; /* read from the caller, and not yet taken by the container */
    size_t input_size;
};

constexpr int RELAY_EVENTS = 2;

/* It takes `master`. With `interactive`, the caller's terminal turns raw, and is read. */
void relay_begin(struct relay *relay, int master, bool interactive);
/* Only the caller's input is copied, into a pipe, which is closed at its end. */
void relay_begin_input(struct relay *relay, int pipe);
void relay_prepare(const struct relay *relay, struct pollfd events[RELAY_EVENTS]);
void relay_step(struct relay *relay, const struct pollfd events[RELAY_EVENTS]);
void relay_resize(const struct relay *relay);
/* Copies the last output, and restores the caller's terminal. */
void relay_clear(struct relay *relay);
