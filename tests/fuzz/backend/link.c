/* Each end of a link over TCP, with the input in place of the other. The same messages arrive
 * wherever the bytes are cut, and every connection is closed. A peer that runs ahead of its credit
 * may be refused sooner with one cut than with another. */
#include "backhaul/frame.h"
#include "backhaul/transport.h"
#include "common/digest.h"
#include "tests/fuzz/backend/streams.h"

struct outcome {
    size_t count;
    uint64_t digests[FUZZ_MAX_BYTES / FRAME_BYTES + 1]; /* of no message, the first, and so on */
    bool ran_ahead; /* it was refused for relying on a frame that had yet to leave this end */
};

static struct near_end {
    struct link *link; /* from when its owner knows of it, until it has closed */
    bool has_opened;
    struct outcome outcome;
} near;

static void on_open(void *owner, struct link *link)
{
    (void)owner;
    assert_false(near.has_opened);
    assert_in_range(link_lane_count(link), 1, LINK_MAX_LANES);
    near.link = link;
    near.has_opened = true;
}

static void on_message(void *owner, unsigned lane, const uint8_t *header, size_t header_length,
                       struct link_slot *slot)
{
    (void)owner;
    assert_true(near.has_opened && lane < link_lane_count(near.link));
    assert_true(slot->length <= STREAMS_PAYLOAD_BYTES);
    assert_true(near.outcome.count + 1 < ARRAY_LENGTH(near.outcome.digests));
    uint64_t *digest = &near.outcome.digests[near.outcome.count++];
    digest[1] = digest_add(digest_add(digest[0] + 1 + lane, header, header_length), slot->payload,
                           slot->length);
    enum status status = link_send(
        near.link, &(struct link_message){.header = header, .header_length = header_length});
    assert_true(status == STATUS_OK || status == STATUS_GONE);
    link_slot_release(slot);
}

static void on_closed(void *owner, const char *reason)
{
    (void)owner;
    assert_true(near.link && reason[0]);
    near.link = NULL;
    near.outcome.ran_ahead =
        strstr(reason, "before its return") || strstr(reason, "a slot that was not in use");
}

static const struct link_events EVENTS = {on_open, on_message, NULL, on_closed};

static struct outcome finish(void)
{
    if (near.link)
        link_close(near.link, "the input has ended");
    streams_end();
    assert_null(near.link);
    return near.outcome;
}

/* The cuts decide when this end writes, and so whether a peer that does not wait for it is caught.
 * Returns whether there was a message. */
static bool assert_alike(struct outcome one, struct outcome other)
{
    const struct outcome *shorter = one.count < other.count ? &one : &other;
    assert_int_equal(one.digests[shorter->count], other.digests[shorter->count]);
    assert_true(one.count == other.count || shorter->ran_ahead);
    return shorter->count > 0;
}

static size_t pack_frames(uint8_t *bytes)
{
    frame_encode(&(struct frame){FRAME_MESSAGE, .header_length = 3, .payload_length = 5}, bytes);
    size_t length = frame_envelope_bytes(3) + 5;
    frame_encode(&(struct frame){.kind = FRAME_STARVED}, bytes + length);
    return length + FRAME_BYTES;
}

/* The backend's end ---------------------------------------------------------------------------- */

static struct outcome serve(struct cutter control, struct cutter lane)
{
    struct link_options options = streams_begin();
    struct error error;
    near = (struct near_end){0};
    struct link_listener *listener =
        link_listen(&streams_loop, &options, &(struct endpoint){.port = 0}, &EVENTS, NULL, &error);
    struct tls_stream *first_lane = streams_call(control);
    if (near.link)
        stream_feed(first_lane, lane);
    link_listener_close(listener);
    return finish();
}

/* The first byte says how many of the rest are the control connection's. */
static bool run_backend(const uint8_t *data, size_t length)
{
    if (length == 0 || data[0] >= length)
        return false;
    size_t split = 1 + (size_t)data[0];
    struct outcome outcomes[2];
    for (size_t whole = 0; whole < 2; whole++)
        outcomes[whole] = serve(cutter_of(data + 1, split - 1, whole),
                                cutter_of(data + split, length - split, whole));
    return assert_alike(outcomes[0], outcomes[1]);
}

static void prepare_backend(void)
{
    uint8_t bytes[KIB] = {0};
    size_t length = 1 + streams_pack_hello(2, bytes + 1);
    length += streams_pack_ready(2, bytes + length);
    bytes[0] = (uint8_t)(length - 1);
    fuzz_seed(bytes, length + pack_frames(bytes + length));
}

FUZZ_TARGET("link", prepare_backend, run_backend)

/* The gateway's end ---------------------------------------------------------------------------- */

/* After a byte for the transport, each step is a connection's number, a length, and that many
 * bytes. With none, the connection fails. */
static struct outcome dial(const uint8_t *data, size_t length, bool whole)
{
    static const struct link_route ROUTE = {.backend = {"127.0.0.1", 1}, .lane_count = 2};
    struct link_options options = streams_begin();
    options.transport = data[0] % (LINK_TCP + 1);
    near = (struct near_end){.link = link_connect(&streams_loop, &options, &ROUTE, &EVENTS, NULL)};
    for (size_t at = 1, size = 0; at + 2 <= length; at += 2 + size) {
        struct tls_stream *stream = streams_take(data[at] % (1 + ROUTE.lane_count));
        size = MIN(data[at + 1], length - at - 2);
        if (stream && size > 0)
            stream_feed(stream, cutter_of(data + at + 2, size, whole));
        else if (stream)
            stream_fail(stream);
    }
    return finish();
}

static bool run_gateway(const uint8_t *data, size_t length)
{
    return length > 0 && assert_alike(dial(data, length, true), dial(data, length, false));
}

/* Its bytes have been written, from `step + 2` on. Returns the next step. */
static uint8_t *end_step(uint8_t *step, uint8_t connection, size_t size)
{
    step[0] = connection;
    step[1] = (uint8_t)size;
    return step + 2 + size;
}

static uint8_t *add_offer(uint8_t *step, enum link_transport transport)
{
    struct token token = {0};
    Offramp__Link__Terms terms = streams_terms();
    Offramp__Link__Offer offer = OFFRAMP__LINK__OFFER__INIT;
    offer.terms = &terms;
    offer.transport = (Offramp__Link__Transport)transport;
    offer.n_tokens = 2;
    offer.tokens = (ProtobufCBinaryData[]){{TOKEN_BYTES, token.bytes}, {TOKEN_BYTES, token.bytes}};
    offer.fallback_reason = "why";
    return end_step(step, 0, streams_pack(CONTROL(OFFER, offer, &offer), step + 2));
}

static void seed_opening(enum link_transport asked)
{
    uint8_t bytes[KIB] = {asked}, *step = bytes + 1;
    if (asked == LINK_AUTO)
        step = add_offer(step, LINK_RDMA);
    step = add_offer(step, LINK_TCP);
    Offramp__Link__Join join = OFFRAMP__LINK__JOIN__INIT;
    for (uint8_t lane = 1; lane <= 2; lane++)
        step = end_step(step, lane, streams_pack(CONTROL(JOIN, join, &join), step + 2));
    step = end_step(step, 0, streams_pack_ready(2, step + 2));
    step = end_step(step, 2, pack_frames(step + 2));
    Offramp__Link__Goodbye goodbye = OFFRAMP__LINK__GOODBYE__INIT;
    goodbye.reason = "why";
    step = end_step(step, 0, streams_pack(CONTROL(GOODBYE, goodbye, &goodbye), step + 2));
    fuzz_seed(bytes, (size_t)(step - bytes));
}

static void prepare_gateway(void)
{
    seed_opening(LINK_TCP);
    seed_opening(LINK_AUTO);
}

FUZZ_TARGET("link-opening", prepare_gateway, run_gateway)
