/* The end of a relay that stands in for the socket. */
#include <stdlib.h>
#include <string.h>

#include <utlist.h>

#include "common/memory.h"
#include "common/spares.h"
#include "gateway/io/relay.h"

#define RELAY_OF(line) CONTAINER_OF(line, struct relay, near.line)

static void tell(struct relay *relay, struct note *note, enum note_kind kind)
{
    *note = (struct note){{.open = relay_far_receive}, relay, kind};
    route_send(&relay->station->near.route, &note->letter);
}

static void send_output(struct relay *relay, struct chunk *chunk)
{
    relay->near.output_bytes += chunk->end;
    chunk_send(chunk, relay, &relay->station->near.route, &relay->near.output_weight,
               relay_far_receive);
}

/* The line's calls ----------------------------------------------------------------------------- */

static void near_lend(struct line *line, const struct loan *loan)
{
    struct relay *relay = RELAY_OF(line);
    line->wants_loan = false;
    line->has_loan = loan->length > 0;
    relay->loan = *loan;
    atomic_store(&relay->recalled, false);
    tell(relay, &relay->lent, NOTE_LOAN);
}

/* An empty chunk gets the far end a turn. Without one, the next bytes or the close do. */
static void near_recall(struct line *line)
{
    struct relay *relay = RELAY_OF(line);
    struct chunk *chunk = atomic_exchange(&relay->recalled, true) ? NULL : chunk_new(0);
    if (chunk)
        send_output(relay, chunk);
}

static enum status near_read(struct line *line, void *buffer, size_t capacity, size_t *length)
{
    struct relay *relay = RELAY_OF(line);
    struct near_end *near = &relay->near;
    struct chunk *chunk = near->input;
    if (line->wants_loan)
        near_lend(line, &(struct loan){0});
    if (!chunk)
        return near->ended || near->failed ? STATUS_GONE : STATUS_AGAIN;
    *length = MIN(capacity, chunk->end - chunk->start);
    memcpy(buffer, chunk->data + chunk->start, *length);
    chunk->start += (uint32_t)*length;
    near->input_bytes += *length;
    if (chunk->start < chunk->end)
        return STATUS_OK;
    line->wants_loan = chunk->precedes_body;
    chunk_return(&near->input, &relay->station->near.route, relay_far_receive);
    return STATUS_OK;
}

static enum status near_write(struct line *line, const void *data, size_t length, size_t *written)
{
    struct relay *relay = RELAY_OF(line);
    if (relay->near.failed)
        return STATUS_GONE;
    if (relay->near.output_weight >= RELAY_WINDOW_BYTES) {
        relay->near.write_blocked = true;
        return STATUS_AGAIN;
    }
    *written = MIN(length, LINE_RECORD_BYTES);
    struct chunk *chunk = chunk_new(*written);
    if (!chunk)
        return STATUS_GONE;
    memcpy(chunk->data, data, *written);
    chunk->end = (uint32_t)*written;
    send_output(relay, chunk);
    return STATUS_OK;
}

static void near_pause(struct line *line, bool paused)
{
    RELAY_OF(line)->near.paused = paused;
}

static bool near_go_on_writing(struct line *line)
{
    const struct relay *relay = RELAY_OF(line);
    return relay->near.ended && !relay->near.failed && relay->writes_after_end;
}

static void near_close(struct line *line)
{
    struct relay *relay = RELAY_OF(line);
    relay->near.closed = true;
    relay->station->near.relay_count--;
    chunks_free(&relay->near.input);
    tell(relay, &relay->close, NOTE_CLOSE);
}

/* With what is still in the post, where it stays while this loop is held up. */
static size_t near_held_input(const struct line *line)
{
    const struct relay *relay = RELAY_OF(line);
    return atomic_load(&relay->far.passed_bytes) - relay->near.input_bytes + line->filled_bytes;
}

static size_t near_held_output(const struct line *line)
{
    const struct relay *relay = RELAY_OF(line);
    return relay->near.output_bytes - atomic_load(&relay->far.written_bytes);
}

static int64_t near_last_input_ns(const struct line *line)
{
    return atomic_load(&RELAY_OF(line)->far.last_input_ns);
}

/* An empty chunk comes back after all the others. Without one, the owner's timer has to do. */
static void near_flush(struct line *line)
{
    struct relay *relay = RELAY_OF(line);
    if (relay->near.output_weight == 0 || relay->near.write_blocked)
        return;
    struct chunk *chunk = chunk_new(0);
    if (!chunk)
        return;
    chunk->is_awaited = relay->near.write_blocked = true;
    send_output(relay, chunk);
}

static void near_set_rank(struct line *line, unsigned rank)
{
    atomic_store_explicit(&RELAY_OF(line)->rank, rank, memory_order_relaxed);
}

struct line *relay_open(struct station *station, const struct line_options *options)
{
    static const struct line_kind KIND = {
        near_read,  near_write,      near_pause,       near_go_on_writing,
        near_close, near_held_input, near_held_output, near_last_input_ns,
        near_flush, near_set_rank,   near_lend,        near_recall,
    };
    struct relay *relay = malloc(sizeof *relay);
    if (!relay || !SSL_CTX_up_ref(options->tls)) {
        free(relay);
        return NULL;
    }
    *relay = (struct relay){.station = station,
                            .options = *options,
                            .rank = RANK_LEAST,
                            .near.line = {.kind = &KIND, .socket = options->socket}};
    station->near.relay_count++;
    tell(relay, &relay->adopt, NOTE_ADOPT);
    return &relay->near.line;
}

/* The far end's notes -------------------------------------------------------------------------- */

static void announce_input(const struct relay *relay)
{
    if (!relay->near.closed && !relay->near.paused)
        relay->options.events->on_readable(relay->options.owner);
}

static void take_input(struct relay *relay, struct chunk *chunk)
{
    if (relay->near.closed) {
        spare_give(chunk);
        return;
    }
    DL_APPEND(relay->near.input, chunk);
    announce_input(relay);
}

static void take_back(struct relay *relay, struct chunk *chunk)
{
    struct near_end *near = &relay->near;
    bool wakes = chunk->is_awaited && near->write_blocked && !near->closed;
    near->output_weight -= chunk_weight(chunk);
    spare_give(chunk);
    if (!wakes || near->output_weight >= RELAY_WINDOW_BYTES)
        return;
    near->write_blocked = false;
    relay->options.events->on_writable(relay->options.owner);
}

static void take_filled(struct relay *relay)
{
    relay->near.line.has_loan = false;
    relay->near.line.filled_bytes = relay->filled_bytes;
    relay->near.input_bytes += relay->filled_bytes;
    relay->loan.release(relay->loan.owner, relay->loan.item);
    announce_input(relay);
}

static void take_greeting(const struct relay *relay, struct greeting_note *note)
{
    if (!relay->near.closed)
        relay->options.events->on_open(relay->options.owner, &note->greeting);
    free(note);
}

void relay_near_receive(struct letter *letter)
{
    struct note *note = CONTAINER_OF(letter, struct note, letter);
    struct relay *relay = note->relay;
    if (note->kind == NOTE_DATA) {
        take_input(relay, CONTAINER_OF(note, struct chunk, note));
    } else if (note->kind == NOTE_SPENT) {
        take_back(relay, CONTAINER_OF(note, struct chunk, note));
    } else if (note->kind == NOTE_FILLED) {
        take_filled(relay);
    } else if (note->kind == NOTE_OPEN) {
        take_greeting(relay, CONTAINER_OF(note, struct greeting_note, note));
    } else if (note->kind == NOTE_ENDED) {
        relay->near.ended = true;
        announce_input(relay);
    } else if (note->kind == NOTE_FAILED) {
        relay->near.failed = true;
        if (!relay->near.closed)
            relay->options.events->on_failed(relay->options.owner, &relay->fault);
    } else {
        free(relay);
    }
}
