/* One client's socket, at either door: its life from the accept to the close. */
#pragma once

#include "gateway/binding/binder.h"
#include "gateway/ingress/protocol.h"
#include "gateway/ingress/watchdog.h"
#include "gateway/io/crew.h"

struct connection;

/* The connections at one door that have yet to prove who they are. */
struct lobby {
    struct connection *oldest;
    size_t count;
};

/* The connections of one loop. */
struct connections {
    uv_loop_t *loop;
    SSL_CTX *tls;
    const struct ip_prefixes *balancers;
    const struct binding_config *binding;
    struct binder *binder; /* the owner frees it, after the loop has ended */
    struct session_setup setup;
    struct lobby lobby, public_lobby; /* the second, of protocols that let in anyone */
    struct connection *open;
    size_t count; /* of all three */
    struct turns turns;
    struct crew *crew; /* the owner starts it, and frees it after the loop has ended */
    struct watchdogs watchdogs;
    uint32_t generation;                           /* of the config */
    struct connection *next_reviewed, *next_moved; /* among the open ones */
    size_t moved_count;
    void (*on_empty)(void *owner);
    void *owner;
};

/* The caller has set `loop`, `tls`, `balancers`, `binding`, `setup`, `on_empty` and `owner`. */
void connections_init(struct connections *connections);
/* There must be none left. */
void connections_fini(struct connections *connections);

/* Takes the socket. Its SSL has the protocol's `alpn` as its app data. `listener` outlives it. */
void connections_accept(struct connections *connections, const struct protocol *protocol,
                        const struct endpoint *listener, int socket, const struct sockaddr *peer);

/* Ends the oldest in the fuller lobby, to free its descriptor. False if both are empty. */
bool connections_shed_handshake(struct connections *connections);

/* The config has changed: each is reviewed before its next turn, or by the call below. */
void connections_outdate(struct connections *connections);
/* Reviews one. False if none is left. */
bool connections_review_next(struct connections *connections);

/* Goes round the open ones, and asks up to `quota` more of them to connect again. */
void connections_move(struct connections *connections, size_t quota, int64_t now_ns);

/* Each closes once its requests are answered, and the answers have arrived. */
void connections_drain(struct connections *connections, const char *detail);
/* Writes what the sockets will take, and closes them all. */
void connections_close(struct connections *connections);
