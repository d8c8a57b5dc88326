#include "selftest/transport.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

constexpr size_t MOST_WAYS = 16;

/* As in "Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/0/GDRDMA". A network has its own name. */
static void add_way(struct transport *transport, const char *text)
{
    bool is_network = after_prefix(text, "NET/") || after_prefix(text, "COLLNET/");
    size_t length = strcspn(text, "/ ");

    if (is_network)
        length += 1 + strcspn(text + length + 1, "/");

    autofree char *way = xstrndup(text, length);
    transport->has_network |= is_network;
    transport->has_gpudirect |= strstr(text, "/GDRDMA") != nullptr;
    if (*way && transport->ways.count < MOST_WAYS && !strlist_contains(&transport->ways, way))
        strlist_add(&transport->ways, way);
}

bool transport_read(struct transport *transport, const char *line)
{
    const char *info = strstr(line, " NCCL INFO "), *warning = strstr(line, " NCCL WARN ");
    const char *text = info ? info + strlen(" NCCL INFO ") : "", *via = strstr(text, " via ");

    if (warning && !transport->warning)
        transport->warning = xstrdup(warning + strlen(" NCCL WARN "));
    if (via && (after_prefix(text, "Channel ") || after_prefix(text, "CollNet ") ||
                after_prefix(text, "Ring ")))
        add_way(transport, via + strlen(" via "));
    return info || warning || after_prefix(line, "NCCL version ");
}

void transport_clear(struct transport *transport)
{
    strlist_clear(&transport->ways);
    free(transport->warning);
    *transport = (struct transport){};
}
