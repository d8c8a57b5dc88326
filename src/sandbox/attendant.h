/* Standing outside a container by a command that runs in it: passing signals in, and its terminal
 * or its output out. The supervisor does that for the container's command, and `exec` for its own.
 */
#pragma once

#include "sandbox/message.h"
#include "sandbox/terminal.h"

/* Each may be null. */
struct attendance {
    /* Called once a command that is detached runs. */
    void (*started)(void *context);
    /* Gets what a command with pipes writes to descriptor 1 or 2. False closes that pipe. */
    bool (*output)(void *context, int stream, const char *bytes, size_t size);
    /* Called if the command outlasts a SIGTERM, which a SIGKILL for us all may follow. */
    void (*lingers)(void *context);
    void *context;
};

struct attendant {
    struct attendance hooks;
    int outputs[2]; /* what `output` is fed from, or -1 */
    int input;      /* the other end of its stdin, unless the relay has that; or -1 */
    int lifeline;   /* not owned; unless it is -1, the command is killed once it can be read */
    bool lost_lifeline;
    bool interactive;
    struct relay relay;
    double last_asked; /* when it passed on a signal that asks for the end; else 0 */
    double grace_end;  /* after a SIGTERM; else 0 */
};

/* It blocks every signal, for good, and passes them on once it attends. */
struct attendant attendant_make(bool interactive);
/* Makes pipes for the command, and puts its three ends into `stdio`. Returns -1 with errno set. */
int attendant_make_pipes(struct attendant *attendant, struct enclosed *stdio);
/* Returns true with init's last message, or false if init has gone without one. */
bool attend(struct attendant *attendant, int init, struct message *end);
/* Whether such a signal has just been passed on, or waits for that. */
bool attendant_is_asked_to_end(const struct attendant *attendant);
/* Passes on the last of the output. */
void attendant_clear(struct attendant *attendant);
