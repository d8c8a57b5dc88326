#include "sandbox/message.h"

#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(MAX_ENCLOSED * sizeof(int))];
};

void message_send(int socket, const struct message *message, const struct enclosed *enclosed)
{
    struct iovec data = {(void *)message, sizeof *message};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
    union control control = {};

    if (enclosed) {
        size_t size = enclosed->count * sizeof(int);

        control.header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), enclosed->fds, size);
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(size);
    }
    /* If the other side has gone, the next receive says so. */
    TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL));
}

bool message_receive(int socket, struct message *message, struct enclosed *enclosed)
{
    struct iovec data = {message, sizeof *message};
    union control control = {};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
    ssize_t size;

    if (enclosed) {
        memset(enclosed->fds, -1, sizeof enclosed->fds);
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_LEN(sizeof enclosed->fds);
    }
    /* A peer that left with our messages unread gives ECONNRESET once, ahead of its own last. */
    do
        size = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (enclosed && control.header.cmsg_type == SCM_RIGHTS) {
        enclosed->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(enclosed->fds, CMSG_DATA(&control.header), enclosed->count * sizeof(int));
    }
    return size == sizeof *message;
}

void enclosed_clear(struct enclosed *enclosed)
{
    while (enclosed->count > 0)
        close_fd(&enclosed->fds[--enclosed->count]);
}
