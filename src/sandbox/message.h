/* What the supervisor and the container's init tell each other, over a socket pair. */
#pragma once

#include "base/error.h"

enum message_kind {
    /* From the supervisor. */
    MESSAGE_GO_ON,        /* first once the ids are mapped, then once the network is up */
    MESSAGE_SIGNAL,       /* `value` is for the command */
    MESSAGE_SIGNAL_GROUP, /* the same, for its process group, as from a terminal */
    /* From init. */
    MESSAGE_TERMINAL, /* it comes with the master of a pty */
    MESSAGE_ENDED, /* `value` is the exit status, or -1; `error` has a code if it did not start */
};

struct message {
    enum message_kind kind;
    int value;
    struct error error;
};

/* `fd` is -1, or a descriptor to send along. */
void message_send(int socket, const struct message *message, int fd);
/* False once the other side has gone. `fd` may be null. */
bool message_receive(int socket, struct message *message, int *fd);
