/* Admits a connection, gives it turns, and ends it. */
#include "gateway/ingress/connection.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <utlist.h>

#include "common/log.h"
#include "gateway/counters.h"
#include "gateway/ingress/flow.h"
#include "gateway/ingress/preamble.h"
#include "gateway/ingress/urgency.h"
#include "gateway/io/socket.h"

/* No event tells of a reset that follows the end of the input, so it is looked for. */
#define RESET_LOOK_NS (20 * NS_PER_MS)
#define NETWORK_TIME_LIFE_NS NS_PER_S
#define MOVE_LOOKS 1024 /* in one call */
#define MOVE_PATIENCE_NS NS_PER_S

struct connection {
    struct watchdog watchdog;
    struct turn turn;
    struct connections *all;
    struct preamble *preamble; /* until a balancer has named the source; then it has a line */
    struct greeting *greeting; /* from the handshake's end, while it waits for the core */
    struct flow flow;          /* with a session once that wait is over */
    struct origin origin;
    struct binding_watch watch;
    const struct slice *slice; /* that its rank and code point are from */
    int64_t network_ns, network_measured_ns;
    int64_t move_due_ns; /* 0 until it is first asked to move */
    uint32_t generation; /* of the config that it was last reviewed by */
    bool open;           /* not before its token, if it has to show one */
    bool via_balancer;
    bool is_check; /* the balancer's own, which may leave without a handshake */
    bool moved, failed;
    bool is_dormant; /* it was long silent when told to go, and has been sent nothing since */
    uint8_t dscp;
    struct connection *prev, *next;
};

static struct lobby *lobby_of(const struct connection *connection)
{
    struct connections *all = connection->all;
    return connection->flow.protocol->lets_in_anyone ? &all->public_lobby : &all->lobby;
}

static void leave_lobby(struct connection *connection)
{
    struct lobby *lobby = lobby_of(connection);
    DL_DELETE(lobby->oldest, connection);
    lobby->count--;
}

static void connection_close(struct connection *connection)
{
    struct connections *all = connection->all;
    if (connection->flow.session)
        connection->flow.protocol->close(connection->flow.session);
    else if (!connection->is_check)
        counter_add(connection->flow.protocol->counters.failed_handshakes, 1);
    counter_add(connection->flow.protocol->counters.connections, -1);
    turn_fini(&connection->turn);
    if (all->next_reviewed == connection)
        all->next_reviewed = connection->next;
    if (all->next_moved == connection)
        all->next_moved = connection->next;
    all->moved_count -= connection->moved;
    if (connection->open)
        DL_DELETE(all->open, connection);
    else
        leave_lobby(connection);
    binder_leave(all->binder, &connection->watch);
    free(connection->greeting);
    if (connection->preamble)
        close(preamble_free(connection->preamble));
    flow_fini(&connection->flow);
    watchdog_close(&connection->watchdog, free);
    if (--all->count == 0)
        all->on_empty(all->owner);
}

/* Brings the origin up to date. See binding_watch_claim for `device`. */
static void locate(struct connection *connection, const char *device)
{
    binder_claim(connection->all->binder, &connection->watch, &connection->origin.address, device);
    if (!connection->watch.waits)
        connection->origin.binding = connection->watch.binding;
}

static void take_slice(struct connection *connection, const struct slice *slice)
{
    const struct flow *flow = &connection->flow;
    unsigned rank =
        urgency_rank(connection->all->setup.seating.slices, slice, flow->protocol->yields);
    turn_set_rank(&connection->turn, rank);
    line_set_rank(flow->line, rank);
    uint8_t dscp = slice ? slice->dscp : 0;
    if (dscp != connection->dscp)
        socket_set_dscp(flow->line->socket, dscp);
    connection->dscp = dscp;
    connection->slice = slice;
}

static void review(struct connection *connection)
{
    const struct flow *flow = &connection->flow;
    if (!flow->session || connection->generation == connection->all->generation)
        return;
    connection->generation = connection->all->generation;
    locate(connection, NULL);
    flow->protocol->review(flow->session);
    take_slice(connection, flow->protocol->slice(flow->session));
}

/* False if the connection is gone. */
static bool write_turn(struct connection *connection)
{
    struct flow *flow = &connection->flow;
    review(connection);
    if (flow->protocol->work)
        flow->protocol->work(flow->session, clock_now_ns());
    const struct slice *slice = flow->protocol->slice(flow->session);
    if (slice != connection->slice)
        take_slice(connection, slice);
    bool tried, alive = flow_write(flow, &tried);
    if (tried)
        watchdog_note_output(&connection->watchdog);
    return alive;
}

/* Until now it was under the handshake's deadline, and first to go when descriptors ran out. */
static void make_open(struct connection *connection)
{
    struct connections *all = connection->all;
    leave_lobby(connection);
    DL_APPEND(all->open, connection);
    connection->open = true;
    watchdog_set_timeout(&connection->watchdog, all->setup.seating.limits->stall_timeout_ns);
}

/* A stop closes connections in mid-conversation, and some of their paths will be down just then. */
static bool needs_tcp_ack(const struct connection *connection)
{
    return connection->all->setup.service.draining && !connection->is_dormant;
}

/* Once the socket is closed, one more byte from the device would destroy what it still holds. */
static bool holds_output(const struct connection *connection)
{
    const struct line *line = connection->flow.line;
    return line_unsent_bytes(line) > 0 ||
           (needs_tcp_ack(connection) && socket_unacknowledged_bytes(line->socket) > 0);
}

/* After any turn: closes it, or arranges what comes next. */
static void settle(struct connection *connection, bool alive)
{
    struct flow *flow = &connection->flow;
    struct session_state state = flow->protocol->state(flow->session);
    if (!connection->open && !state.anonymous)
        make_open(connection);
    if (state.wants_input)
        flow_resume(flow);
    bool unwritten = flow->protocol->outbox(flow->session)->bytes > 0;
    bool over = !alive || state.over;
    bool flushing = alive && over && !unwritten && holds_output(connection);
    if (over && !flushing) {
        connection_close(connection);
        return;
    }
    flow_check_loan(flow);
    if (flushing)
        line_flush(flow->line);
    if (flow->more_to_read || (unwritten && !flow->write_blocked))
        turn_ask(&connection->turn);
    if (!connection->open)
        return;
    if (flow->input_ended)
        state.alarm_ns = MIN(state.alarm_ns, clock_now_ns() + RESET_LOOK_NS);
    watchdog_await(&connection->watchdog, !flow->paused && state.expects_input,
                   flow->write_blocked || flushing, state.alarm_ns);
}

/* Closes one that has proved nothing, with a farewell if its protocol has one. */
static void dismiss(struct connection *connection)
{
    if (connection->flow.session && connection->flow.protocol->dismiss) {
        connection->flow.protocol->dismiss(connection->flow.session);
        write_turn(connection);
    }
    connection_close(connection);
}

static void drop(struct connection *connection, const char *reason)
{
    log_peer_fault("the device at %s is dropped: %s",
                   ip_address_text(&connection->origin.address).text, reason);
    connection_close(connection);
}

static void refuse_balancer(struct connection *connection, const char *reason)
{
    counter_add(COUNT_PROXY_REFUSED, 1);
    log_peer_fault("a connection from the balancer at %s is refused: %s",
                   ip_address_text(&connection->origin.address).text, reason);
    connection_close(connection);
}

static void on_look(void *owner, enum stall stall)
{
    struct connection *connection = owner;
    if (connection->preamble) {
        refuse_balancer(connection, "no PROXY protocol header within handshake_timeout");
        return;
    }
    if (!connection->flow.session && connection->watch.waits) {
        drop(connection, "the binding service had not answered within handshake_timeout");
        return;
    }
    if (!connection->open && connection->flow.session && connection->flow.protocol->dismiss) {
        dismiss(connection);
        return;
    }
    if (!connection->open) {
        drop(connection, connection->flow.session ? "no token within handshake_timeout"
                                                  : "no handshake within handshake_timeout");
        return;
    }
    if (stall == STALL_OUTPUT) {
        drop(connection, "it read nothing within stall_timeout");
        return;
    }
    if (stall == STALL_INPUT || stall == STALL_ALARM)
        connection->flow.protocol->expire(connection->flow.session, clock_now_ns());
    bool may_miss_reset = connection->flow.input_ended || needs_tcp_ack(connection);
    settle(connection, !may_miss_reset || !socket_has_failed(connection->flow.line->socket));
}

/* The session's events ------------------------------------------------------------------------- */

static void on_output(void *owner)
{
    struct connection *connection = owner;
    connection->is_dormant = false;
    turn_ask(&connection->turn);
}

static void on_record_limit(void *owner, size_t bytes)
{
    struct connection *connection = owner;
    /* Not SSL_set_max_send_fragment, which OpenSSL ignores once a larger size is negotiated. */
    connection->flow.record_bytes = bytes;
}

static void on_doubt(void *owner)
{
    struct connection *connection = owner;
    watchdog_probe(&connection->watchdog);
}

static int64_t network_ns(void *owner, int64_t now_ns)
{
    struct connection *connection = owner;
    if (now_ns - connection->network_measured_ns < NETWORK_TIME_LIFE_NS)
        return connection->network_ns;
    connection->network_measured_ns = now_ns;
    connection->network_ns =
        round_trip_allowance_ns(socket_round_trip(connection->flow.line->socket));
    return connection->network_ns;
}

static size_t unsent_bytes(void *owner)
{
    const struct connection *connection = owner;
    return line_unsent_bytes(connection->flow.line);
}

/* Turns ---------------------------------------------------------------------------------------- */

/* If it has to wait for the core, it is called again, in a turn of its own. */
static void await_core(struct connection *connection, const struct greeting *greeting)
{
    if (connection->greeting)
        return;
    connection->greeting = malloc(sizeof *greeting);
    if (connection->greeting)
        *connection->greeting = *greeting;
    else
        drop(connection, "the gateway is out of memory");
}

static void open_session(void *owner, const struct greeting *greeting)
{
    static const struct session_events EVENTS = {on_output, on_record_limit, on_doubt, network_ns,
                                                 unsent_bytes};
    struct connection *connection = owner;
    struct flow *flow = &connection->flow;
    struct session_setup *setup = &connection->all->setup;
    const struct proof *proof = greeting->has_proof ? &greeting->proof : NULL;
    struct error fault = greeting->proof_fault;
    if (proof && proof->kind != PROOF_NONE &&
        trust_check(setup->trust, proof->credential.name, &proof->basis, &fault) != STATUS_OK)
        proof = NULL;
    locate(connection, proof && proof->kind != PROOF_NONE ? proof->credential.name : "");
    if (connection->watch.waits) {
        await_core(connection, greeting);
        return;
    }
    struct session_start start = {&connection->origin,   proof,         fault.text, greeting->alpn,
                                  greeting->alpn_length, clock_now_ns()};
    connection->generation = connection->all->generation;
    flow->session = flow->protocol->open(setup, &start, &EVENTS, connection);
    if (!flow->session) {
        connection_close(connection);
        return;
    }
    const struct door_counters *counters = &flow->protocol->counters;
    counter_add(greeting->resumed ? counters->resumed_handshakes : counters->full_handshakes, 1);
    free(connection->greeting);
    connection->greeting = NULL;
    take_slice(connection, flow->protocol->slice(flow->session));
    flow_resume(flow);
    flow->more_to_read = true;
    turn_ask(&connection->turn);
}

static void take_turn(struct turn *turn)
{
    struct connection *connection = CONTAINER_OF(turn, struct connection, turn);
    struct flow *flow = &connection->flow;
    if (!flow->session) {
        if (connection->greeting)
            open_session(connection, connection->greeting);
        return;
    }
    review(connection);
    bool alive = true;
    if (flow->more_to_read) {
        /* Part of a TLS record is progress too, though it yields nothing yet. */
        watchdog_note_input(&connection->watchdog);
        alive = flow_read(flow, dispatch_tally(connection->all->setup.dispatch));
    }
    turn_cancel(turn); /* what reading has brought about is written now */
    settle(connection, alive && !connection->failed && write_turn(connection));
}

static void on_binding_change(struct binding_watch *watch)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, watch);
    connection->generation = connection->all->generation - 1; /* so that it is reviewed */
    turn_ask(&connection->turn);
}

/* The line's events ---------------------------------------------------------------------------- */

static void on_readable(void *owner)
{
    struct connection *connection = owner;
    if (connection->flow.session) {
        connection->flow.more_to_read = true;
        turn_ask_now(&connection->turn);
    } else if (!flow_hold_input(&connection->flow)) {
        drop(connection, "the gateway is out of memory");
    }
}

static void on_writable(void *owner)
{
    struct connection *connection = owner;
    connection->flow.write_blocked = false;
    turn_ask_now(&connection->turn);
}

/* Best effort: the socket is new, so it has room. */
static void answer_plain_http(const struct connection *connection)
{
    char text[512] = "";
    text_append(text, sizeof text,
                "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close"
                "\r\n\r\n{\"error\":\"expected TLS, got plain HTTP: %s\"}",
                connection->flow.protocol->purpose);
    send(connection->flow.line->socket, text, strlen(text), MSG_NOSIGNAL);
}

static void on_failed(void *owner, const struct line_fault *fault)
{
    struct connection *connection = owner;
    if (connection->flow.session) {
        connection->failed = true;
        turn_ask_now(&connection->turn);
        return;
    }
    bool may_be_balancer = fault->mistake == TLS_MISTAKE_PROTOCOL && !connection->via_balancer;
    if (!connection->greeting && !connection->is_check)
        log_peer_fault(
            "the handshake with %s failed: %s%s%s%s",
            ip_address_text(&connection->origin.address).text, fault->text,
            fault->mistake ? "; " : "", fault->mistake ? connection->flow.protocol->purpose : "",
            may_be_balancer ? "; the PROXY protocol is taken only from listen.balancers" : "");
    if (fault->mistake == TLS_MISTAKE_PLAIN_HTTP)
        answer_plain_http(connection);
    connection_close(connection);
}

/* All connections ------------------------------------------------------------------------------ */

void connections_init(struct connections *connections)
{
    connections->binder = binder_new(connections->loop, connections->binding);
    watchdogs_init(&connections->watchdogs, connections->loop);
    turns_init(&connections->turns, connections->loop);
    connections->crew = crew_new(&connections->turns);
}

void connections_fini(struct connections *connections)
{
    binder_close(connections->binder);
    watchdogs_fini(&connections->watchdogs);
    crew_close(connections->crew);
    turns_fini(&connections->turns);
}

/* Takes the socket. */
static void begin_handshake(struct connection *connection, int socket)
{
    static const struct line_events EVENTS = {open_session, on_readable, on_writable, on_failed};
    struct connections *all = connection->all;
    struct flow *flow = &connection->flow;
    struct line_options options = {
        .socket = socket,
        .tls = all->tls,
        .alpn = flow->protocol->alpn,
        .lets_in_anyone = flow->protocol->lets_in_anyone,
        .is_framed = flow->protocol->lend,
        .is_urgent = urgency_is_likely(all->setup.seating.slices, &connection->origin),
        .events = &EVENTS,
        .owner = connection,
    };
    flow->line = crew_open_line(all->crew, &options);
    if (!flow->line) {
        close(socket);
        connection_close(connection);
        return;
    }
    watchdog_watch(&connection->watchdog, flow->line);
    if (!connection->is_check)
        binder_follow(all->binder, &connection->watch, &connection->origin.address);
}

static void on_preamble(void *owner, const struct preamble_end *end)
{
    struct connection *connection = owner;
    if (end->outcome == PREAMBLE_REFUSED) {
        refuse_balancer(connection, end->fault.text);
    } else if (end->outcome == PREAMBLE_EMPTY) {
        connection->is_check = true;
        connection_close(connection);
    } else {
        connection->is_check = end->outcome == PREAMBLE_LOCAL;
        counter_add(connection->is_check ? COUNT_PROXY_LOCAL : COUNT_PROXY_PROXIED, 1);
        if (!connection->is_check)
            connection->origin.address = end->source;
        int socket = preamble_free(connection->preamble);
        connection->preamble = NULL;
        begin_handshake(connection, socket);
    }
}

void connections_accept(struct connections *connections, const struct protocol *protocol,
                        const struct endpoint *listener, int socket, const struct sockaddr *peer)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection) {
        close(socket);
        return;
    }
    connection->all = connections;
    connection->flow.protocol = protocol;
    connection->flow.record_bytes = SIZE_MAX;
    connection->origin.address = ip_address_of_socket_address(peer);
    connection->origin.listener = listener;
    connection->watch.on_change = on_binding_change;
    connection->network_measured_ns = -NETWORK_TIME_LIFE_NS;
    watchdog_init(&connection->watchdog, &connections->watchdogs,
                  connections->setup.seating.limits->handshake_timeout_ns, on_look, connection);
    turn_init(&connection->turn, &connections->turns, RANK_LEAST, take_turn);
    struct lobby *lobby = lobby_of(connection);
    DL_APPEND(lobby->oldest, connection);
    lobby->count++;
    connections->count++;
    counter_add(protocol->counters.accepted, 1);
    counter_add(protocol->counters.connections, 1);

    connection->via_balancer =
        ip_prefixes_contain(connections->balancers, &connection->origin.address);
    if (!connection->via_balancer) {
        begin_handshake(connection, socket);
        return;
    }
    connection->preamble = preamble_new(connections->loop, socket, on_preamble, connection);
    if (!connection->preamble) {
        close(socket);
        connection_close(connection);
    }
}

bool connections_shed_handshake(struct connections *connections)
{
    const struct lobby *fuller = connections->lobby.count > connections->public_lobby.count
                                     ? &connections->lobby
                                     : &connections->public_lobby;
    if (!fuller->oldest)
        return false;
    dismiss(fuller->oldest);
    return true;
}

void connections_outdate(struct connections *connections)
{
    binder_reload(connections->binder);
    connections->generation++;
    connections->next_reviewed = connections->open;
}

bool connections_review_next(struct connections *connections)
{
    struct connection *connection = connections->next_reviewed;
    if (!connection)
        return false;
    connections->next_reviewed = connection->next;
    review(connection);
    return true;
}

void connections_move(struct connections *connections, size_t quota, int64_t now_ns)
{
    struct connection *each = connections->next_moved ? connections->next_moved : connections->open;
    for (size_t looks = 0; each && quota > 0 && looks < MOVE_LOOKS; each = each->next, looks++) {
        if (each->moved)
            continue;
        if (each->move_due_ns == 0)
            each->move_due_ns = now_ns + MOVE_PATIENCE_NS;
        each->moved = each->flow.protocol->move(each->flow.session, now_ns >= each->move_due_ns);
        each->is_dormant = each->moved && watchdog_is_dormant(&each->watchdog);
        connections->moved_count += each->moved;
        quota -= each->moved;
    }
    connections->next_moved = each;
}

void connections_drain(struct connections *connections, const char *detail)
{
    for (struct connection *each = connections->open; each; each = each->next) {
        bool is_dormant = each->is_dormant || watchdog_is_dormant(&each->watchdog);
        each->flow.protocol->drain(each->flow.session, detail);
        each->is_dormant = is_dormant;
    }
    while (connections_shed_handshake(connections))
        continue;
}

void connections_close(struct connections *connections)
{
    while (connections->open) {
        write_turn(connections->open);
        connection_close(connections->open);
    }
}
