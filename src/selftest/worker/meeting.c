#include "selftest/worker/meeting.h"

#include <inttypes.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/time.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

constexpr uint64_t MAGIC = 0x677075626f787374;
constexpr int RETRY_MICROSECONDS = 20000;
constexpr int GREETING_SECONDS = 5;

struct greeting {
    uint64_t magic, rank, size;
};

static bool send_all(int fd, const void *data, size_t size)
{
    return send(fd, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool receive_all(int fd, void *data, size_t size)
{
    return recv(fd, data, size, MSG_WAITALL) == (ssize_t)size;
}

static void set_patience(int fd, int seconds)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds}, sizeof(struct timeval));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

/* A host's own name often leads to loopback there and to its network address elsewhere. So only a
 * master that is given as loopback keeps the port off the network. */
static int listen_at(const struct settings *settings, struct error *err)
{
    bool is_local = is_one_of(settings->master, "127.0.0.1 localhost");
    uint16_t port = htons((uint16_t)settings->port);
    struct sockaddr_in old = {AF_INET, port, {htonl(is_local ? INADDR_LOOPBACK : INADDR_ANY)}};
    struct sockaddr_in6 both = {AF_INET6, port};
    autoclose int fd = is_local ? -1 : socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool has_both = fd >= 0;

    if (has_both)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    else
        fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if ((has_both ? bind(fd, (struct sockaddr *)&both, sizeof both)
                  : bind(fd, (struct sockaddr *)&old, sizeof old)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return fail(err, EIO, "rank 0 cannot listen on port %" PRIu64 ": %s; set MASTER_PORT",
                    settings->port, strerror(errno));
    return take_fd(&fd);
}

/* Whoever is not one of our ranks is sent away. */
static int gather(struct meeting *meeting, const struct settings *settings, struct error *err)
{
    autoclose int listener = listen_at(settings, err);

    for (size_t present = 1; listener >= 0 && present < meeting->size;) {
        autoclose int fd = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
        struct greeting greeting;

        if (fd < 0 && errno != ECONNABORTED && errno != EINTR)
            return fail(err, EIO, "rank 0 cannot take a connection: %s", strerror(errno));
        set_patience(fd, GREETING_SECONDS);
        if (!receive_all(fd, &greeting, sizeof greeting) || greeting.magic != MAGIC ||
            greeting.size != meeting->size || greeting.rank == 0 ||
            greeting.rank >= meeting->size || meeting->sockets[greeting.rank] >= 0)
            continue;
        set_patience(fd, 0);
        meeting->sockets[greeting.rank] = take_fd(&fd);
        present++;
    }
    return listener < 0 ? -1 : 0;
}

/* Rank 0 may not be listening yet. */
static int join(struct meeting *meeting, const struct settings *settings, struct error *err)
{
    struct greeting greeting = {MAGIC, meeting->rank, meeting->size};
    autofree char *port = xasprintf("%" PRIu64, settings->port);
    struct addrinfo *places;

    int code = getaddrinfo(settings->master, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                           &places);
    if (code != 0)
        return fail(err, EIO, "cannot find %s, the host of rank 0: %s; set MASTER_ADDR",
                    settings->master, gai_strerror(code));
    for (struct addrinfo *place = places; meeting->sockets[0] < 0;
         place = place->ai_next ? place->ai_next : places) {
        autoclose int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

        set_patience(fd, 0);
        if (connect(fd, place->ai_addr, place->ai_addrlen) == 0 &&
            send_all(fd, &greeting, sizeof greeting))
            meeting->sockets[0] = take_fd(&fd);
        else
            usleep(RETRY_MICROSECONDS);
    }
    freeaddrinfo(places);
    return 0;
}

int meeting_open(struct meeting *meeting, const struct settings *settings, struct error *err)
{
    *meeting =
        (struct meeting){settings->rank, settings->ranks, xcalloc(settings->ranks, sizeof(int))};
    for (size_t i = 0; i < meeting->size; i++)
        meeting->sockets[i] = -1;
    if (meeting->size == 1)
        return 0;
    return (meeting->rank == 0 ? gather : join)(meeting, settings, err);
}

void meeting_clear(struct meeting *meeting)
{
    for (size_t i = 0; i < meeting->size; i++)
        close_fd(&meeting->sockets[i]);
    free(meeting->sockets);
    *meeting = (struct meeting){};
}

static int report_loss(size_t rank, struct error *err)
{
    return fail(err, EPIPE, "rank %zu has left; its own output says why", rank);
}

int meeting_share(struct meeting *meeting, void *all, size_t size, struct error *err)
{
    char *parts = all;

    if (meeting->rank > 0)
        return send_all(meeting->sockets[0], parts + meeting->rank * size, size) &&
                       receive_all(meeting->sockets[0], all, meeting->size * size)
                   ? 0
                   : report_loss(0, err);
    for (size_t rank = 1; rank < meeting->size; rank++)
        if (!receive_all(meeting->sockets[rank], parts + rank * size, size))
            return report_loss(rank, err);
    for (size_t rank = 1; rank < meeting->size; rank++)
        if (!send_all(meeting->sockets[rank], all, meeting->size * size))
            return report_loss(rank, err);
    return 0;
}
