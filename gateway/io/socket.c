/* Socket options. The kernel's own header has fields that glibc's lacks, and clashes with libuv's.
 */
#include "gateway/io/socket.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/memory.h"

#define PROBE_INTERVAL_S 2
#define PROBE_COUNT 5
#define STATE_CLOSED 7 /* TCP_CLOSE, which only glibc's header has */

struct round_trip socket_round_trip(int socket)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return (struct round_trip){0};
    return (struct round_trip){info.tcpi_rtt * NS_PER_US, info.tcpi_rttvar * NS_PER_US,
                               info.tcpi_min_rtt * NS_PER_US};
}

int64_t round_trip_allowance_ns(struct round_trip trip)
{
    return MIN(trip.smoothed_ns + 2 * trip.variation_ns, 2 * trip.least_ns);
}

static size_t queued_bytes(int socket, unsigned long queue)
{
    int bytes = 0;
    return ioctl(socket, queue, &bytes) == 0 ? (size_t)bytes : 0;
}

size_t socket_unsent_bytes(int socket)
{
    return queued_bytes(socket, SIOCOUTQNSD);
}

size_t socket_unacknowledged_bytes(int socket)
{
    return queued_bytes(socket, SIOCOUTQ);
}

size_t socket_unread_bytes(int socket)
{
    return queued_bytes(socket, SIOCINQ);
}

/* Not by SO_ERROR, which also tells of a path that is unreachable for now. */
bool socket_has_failed(int socket)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
           info.tcpi_state == STATE_CLOSED;
}

void socket_set_probing(int socket, bool probing)
{
    int on = probing, interval_s = PROBE_INTERVAL_S, count = PROBE_COUNT;
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &interval_s, sizeof interval_s);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &interval_s, sizeof interval_s);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &count, sizeof count);
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

void socket_set_dscp(int socket, uint8_t dscp)
{
    /* The one that does not suit the socket's family fails, harmlessly. */
    int class = dscp << 2;
    setsockopt(socket, IPPROTO_IP, IP_TOS, &class, sizeof class);
    setsockopt(socket, IPPROTO_IPV6, IPV6_TCLASS, &class, sizeof class);
}
