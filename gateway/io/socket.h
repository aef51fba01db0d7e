/* What the kernel knows, and is told, about a device's TCP socket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What TCP has measured of the round trip. */
struct round_trip {
    int64_t smoothed_ns, variation_ns, least_ns;
};

/* All 0 if it cannot be had. */
struct round_trip socket_round_trip(int socket);

/* What is taken off a deadline. A jittery radio gets a margin; but a device that only waits for
 * answers delays its acknowledgements, which inflates all but the least round trip. */
int64_t round_trip_allowance_ns(struct round_trip trip);

/* Written, and not yet put on the wire. */
size_t socket_unsent_bytes(int socket);
/* Those, and what may have to be sent again. */
size_t socket_unacknowledged_bytes(int socket);
/* Arrived, and not yet read. */
size_t socket_unread_bytes(int socket);

/* The peer has reset it, or TCP has given up on it. */
bool socket_has_failed(int socket);

/* While it is on, TCP asks a silent peer whether it is there, and fails the socket if it is not. */
void socket_set_probing(int socket, bool probing);
/* By then probing has failed the socket of a peer that is gone. */
#define SOCKET_PROBING_MS 15000

void socket_set_dscp(int socket, uint8_t dscp);
