/* The listeners, and the share of descriptors that connections may take. */
#include "gateway/ingress/door.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/listener.h"
#include "common/log.h"
#include "gateway/ingress/capacity.h"
#include "gateway/ingress/connection.h"
#include "gateway/ingress/reception.h"
#include "gateway/ingress/rounds.h"
#include "gateway/ingress/session.h"

#define MOST_RESERVED_DESCRIPTORS 250000 /* at 8 bytes each */

struct entrance {
    struct door *door;
    struct listening listening;
    struct listener *listener; /* NULL once it drains */
};

struct door {
    struct entrance entrances[MAX_LISTENERS];
    struct connections connections;
    struct rounds rounds;
    size_t descriptors;
    size_t max_sockets;
    void (*on_closed)(void *owner);
    void *owner;
};

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offered, unsigned offered_length, void *argument)
{
    (void)argument;
    const char *ours = SSL_get_app_data(ssl);
    bool agreed = offered_length > 0 &&
                  SSL_select_next_proto((unsigned char **)chosen, chosen_length,
                                        (const unsigned char *)ours, (unsigned)strlen(ours),
                                        offered, offered_length) == OPENSSL_NPN_NEGOTIATED;
    return agreed ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* A backend's certificate is not meant for clients. It is let through the handshake only so that
 * the check of its role can refuse it in words, where an alert would say little. */
static int check_certificate(int sound, X509_STORE_CTX *check)
{
    struct credential credential;
    struct error error;
    if (sound || X509_STORE_CTX_get_error(check) != X509_V_ERR_INVALID_PURPOSE ||
        credential_read(X509_STORE_CTX_get0_cert(check), ROLE_BACKEND, &credential, &error) !=
            STATUS_OK)
        return sound;
    X509_STORE_CTX_set_error(check, X509_V_OK);
    return 1;
}

static void admit(void *owner, int socket, const struct sockaddr *peer)
{
    struct entrance *entrance = owner;
    struct door *door = entrance->door;
    const struct protocol *protocol =
        entrance->listening.is_inference ? &INFERENCE_PROTOCOL : &DEVICE_PROTOCOL;
    struct connections *connections = &door->connections;
    if (connections->count >= door->max_sockets) {
        log_peer_fault(
            "%s",
            door->max_sockets == door->descriptors
                ? "out of descriptors: dropping the oldest handshake; raise `ulimit -n`"
                : "the doors are full: dropping the oldest handshake; raise limits.connections");
        if (!connections_shed_handshake(connections)) {
            close(socket);
            return;
        }
    }
    connections_accept(connections, protocol, &entrance->listening.address, socket, peer);
}

static void stop_listening(struct door *door)
{
    for (size_t i = 0; i < MAX_LISTENERS; i++) {
        if (door->entrances[i].listener)
            listener_close(door->entrances[i].listener);
        door->entrances[i].listener = NULL;
    }
}

static bool start_listening(struct door *door, uv_loop_t *loop, const struct listeners *listeners,
                            struct error *error)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct entrance *entrance = &door->entrances[i];
        *entrance = (struct entrance){.door = door, .listening = listeners->each[i]};
        entrance->listener =
            listener_new(loop, &entrance->listening.address, admit, entrance, error);
        if (!entrance->listener)
            return false;
    }
    return true;
}

static void on_empty(void *owner)
{
    struct door *door = owner;
    void (*on_closed)(void *owner) = door->on_closed;
    if (!on_closed)
        return;
    door->on_closed = NULL;
    rounds_fini(&door->rounds);
    connections_fini(&door->connections);
    on_closed(door->owner);
}

static void set_capacity(struct door *door)
{
    struct seating *seating = &door->connections.setup.seating;
    size_t wanted = seating->limits->connections;
    struct capacity capacity = capacity_of(wanted, door->descriptors);
    if (wanted > capacity.seats)
        log_warning("limits.connections is %zu, but the descriptor limit allows %zu; raise "
                    "`ulimit -n`, or LimitNOFILE",
                    wanted, capacity.seats);
    seating->max_seats = capacity.seats;
    door->max_sockets = capacity.sockets;
}

/* The kernel grows its table of descriptors by doubling, and each time that stops a process with
 * threads for many milliseconds. So it is grown now, not in a storm of devices. */
static void reserve_descriptors(size_t count)
{
    int highest = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(count, MOST_RESERVED_DESCRIPTORS));
    if (highest >= 0)
        close(highest);
}

struct door *door_new(uv_loop_t *loop, const struct door_options *options, struct error *error)
{
    struct door *door = must_calloc(1, sizeof *door);
    if (!start_listening(door, loop, options->listeners, error)) {
        stop_listening(door);
        free(door);
        return NULL;
    }
    door->descriptors = capacity_descriptors();
    reserve_descriptors(door->descriptors);
    door->connections = (struct connections){
        .loop = loop,
        .balancers = options->balancers,
        .binding = options->binding,
        .setup.dispatch = options->dispatch,
        .setup.keeper = {.store = store_new(options->limits), .slices = options->slices},
        .setup.trust = options->trust,
        .setup.renewer = renewer_new(loop, options->renewal, options->trust),
        .setup.scratch = scratch_new(),
        .setup.seating.roster = options->roster,
        .setup.seating.slices = options->slices,
        .setup.seating.limits = options->limits,
        .setup.service = {.dispatch = options->dispatch,
                          .trust = options->trust,
                          .seating = &door->connections.setup.seating},
        .on_empty = on_empty,
        .owner = door,
    };
    connections_init(&door->connections);
    rounds_init(&door->rounds, &door->connections);
    door_reconfigure(door, options->tls);
    return door;
}

struct crew *door_crew(struct door *door)
{
    return door->connections.crew;
}

const struct seating *door_seating(const struct door *door)
{
    return &door->connections.setup.seating;
}

void door_reconfigure(struct door *door, SSL_CTX *tls)
{
    if (tls != door->connections.tls) { /* which other threads are reading */
        SSL_CTX_set_alpn_select_cb(tls, choose_protocol, NULL);
        SSL_CTX_set_verify(tls, SSL_CTX_get_verify_mode(tls), check_certificate);
    }
    door->connections.tls = tls;
    set_capacity(door);
    struct session_setup *setup = &door->connections.setup;
    keeper_purge(&setup->keeper, setup->dispatch, setup->trust);
    rounds_review(&door->rounds);
}

struct keeper *door_keeper(struct door *door)
{
    return &door->connections.setup.keeper;
}

void door_hand_over(struct door *door, void (*on_moved)(void *owner), void *owner)
{
    stop_listening(door);
    rounds_move(&door->rounds, door->connections.setup.seating.limits->drain_timeout_ns, on_moved,
                owner);
}

void door_hold_moves(struct door *door, bool held)
{
    rounds_hold_moves(&door->rounds, held);
}

size_t door_device_handshakes(const struct door *door)
{
    return door->connections.lobby.count;
}

void door_drain(struct door *door, const char *detail, void (*on_closed)(void *owner), void *owner)
{
    stop_listening(door);
    rounds_stop_moving(&door->rounds);
    door->connections.setup.service.draining = true;
    connections_drain(&door->connections, detail);
    door->on_closed = on_closed;
    door->owner = owner;
    if (door->connections.count == 0)
        on_empty(door);
}

void door_close(struct door *door)
{
    connections_close(&door->connections);
}

void door_free(struct door *door)
{
    if (!door)
        return;
    crew_free(door->connections.crew);
    binder_free(door->connections.binder);
    store_free(door->connections.setup.keeper.store);
    renewer_free(door->connections.setup.renewer);
    scratch_free(door->connections.setup.scratch);
    free(door);
}
