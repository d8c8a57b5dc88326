#include "sandbox/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union one_fd {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

void message_send(int socket, const struct message *message, int fd)
{
    struct iovec data = {(void *)message, sizeof *message};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
    union one_fd control = {};

    if (fd >= 0) {
        control.header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    /* If the other side has gone, the next receive says so. */
    TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL));
}

bool message_receive(int socket, struct message *message, int *fd)
{
    struct iovec data = {message, sizeof *message};
    union one_fd control = {};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
    ssize_t size;

    if (fd) {
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    /* A peer that left with our messages unread gives ECONNRESET once, ahead of its own last. */
    do
        size = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (fd && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    return size == sizeof *message;
}
