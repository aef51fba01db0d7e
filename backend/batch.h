/* A batch from a gateway, and the runs that it is cut into. Pure: no I/O and no clock. */
#pragma once

#include "backend/catalog.h"
#include "backend/sharing/arbiter.h"
#include "backhaul/link.h"
#include "common/cause.h"
#include "proto/backhaul.pb-c.h"

/* Takes the bytes of a result, and the limit as text. */
#define RESULT_TOO_LARGE_FORMAT                                                                    \
    "the result is %zu bytes, over the limit of %s (limits.result_bytes)"

/* What executors need to know of the gateway that a batch came from. It outlives its batches. */
struct origin {
    bool gone;    /* nobody waits for the answers */
    bool stalled; /* too many of its results wait to be sent, so its runs wait too */
};

struct batch {
    uint64_t id;
    const struct model *model;
    const struct signature *signature; /* of its tensors */
    struct passage *passage;           /* NULL unless stages have made it of a gateway's batch */
    unsigned executor;
    uint32_t priority;
    int64_t arrival_ns;
    int64_t deadline_ns;
    int64_t last_deadline_ns;
    int64_t expected_ns;     /* its run time; 0 if the gateway does not know */
    bool movable;            /* the gateway has another executor for it */
    bool movable_unbegun;    /* the same, but only until it begins to run */
    bool left_unbegun;       /* it was handed back while it waited, which is no try */
    size_t max_result_bytes; /* for each request */

    /* Left to the caller of batch_new. */
    struct origin *origin;
    unsigned lane;
    bool booked;
    struct booking booking;

    struct link_slot *slot;
    uint32_t request_count;
    uint32_t unanswered; /* requests */
    uint32_t *rows;      /* of each request */
    struct tensor inputs[];
};

/* What went before the answer to a request that has passed through stages. */
struct staged_run {
    uint32_t run_size; /* the requests that the model ran together */
    int64_t run_ns;
    int64_t prepare_ns, finish_ns; /* of its batch, so far */
};

/* Consecutive requests of a batch, to be run together. */
struct run {
    struct run *prev, *next; /* in a queue */
    struct batch *batch;
    uint32_t first_request;
    uint32_t request_count;
    bool interrupted;         /* once already, by a kill from outside */
    struct staged_run staged; /* all zeros without stages */
};

/* Checks all that the message claims. On CAUSE_OK the caller frees `*batch` with spare_give; it
 * borrows the catalog and the slot, and its inputs lie in the slot. */
MUST_CHECK enum cause batch_new(const Offramp__Backhaul__Batch *message, struct link_slot *slot,
                                const struct catalog *catalog, size_t max_result_bytes,
                                int64_t now_ns, struct batch **batch, struct error *error);

static inline struct run run_whole(struct batch *batch)
{
    return (struct run){.batch = batch, .request_count = batch->request_count};
}

/* The same, in memory that is freed with spare_give. NULL when out of memory. */
struct run *run_new(struct batch *batch);

/* Moves the first `request_count` requests, fewer than all, to a new run. NULL when out of
 * memory, and then nothing has changed. */
struct run *run_split(struct run *run, uint32_t request_count);

uint64_t run_rows(const struct run *run);

/* The run's rows of each input, in place. False only if the peer has since changed its strings. */
bool run_inputs(const struct run *run, struct tensor *inputs);

/* Whether the outputs can be dealt out to the run's requests. */
MUST_CHECK enum status run_check_outputs(const struct run *run, const struct tensor *outputs,
                                         struct error *error);
