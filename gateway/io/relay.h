/* A line whose TLS is done by an I/O thread. Its near end is with the scheduler, and its far end
 * with the socket. Each end has its own state, and tells the other by notes:
 *
 *   near to far:  ADOPT, then DATA, SPENT and LOAN, and last CLOSE
 *   far to near:  OPEN, then DATA, SPENT and FILLED, ENDED, FAILED, and last GONE, which frees the
 * relay
 *
 * A chunk of DATA goes back as SPENT. That opens the window again, and returns the memory to the
 * thread that took it. Before a large body the far end waits for a LOAN, which goes back as FILLED
 * unless it is empty. Only the files of this folder include this one. */
#pragma once

#include <pthread.h>

#include "gateway/io/line.h"
#include "gateway/io/post.h"
#include "gateway/io/scout.h"
#include "gateway/io/turns.h"

/* What may be under way in each direction, and at most one chunk more. */
#define RELAY_WINDOW_BYTES ((size_t)48 * 1024)

/* What the relays of one I/O thread share. */
struct station {
    struct {
        struct route route;
        size_t relay_count;
    } near;
    char apart[CACHE_LINE_BYTES];
    struct {
        struct route route;
        struct turns turns;
        pthread_rwlock_t *trust_lock;
        size_t relay_count;
        void (*on_empty)(struct station *station); /* may be NULL */
    } far;
};

enum note_kind {
    NOTE_ADOPT,
    NOTE_OPEN,
    NOTE_DATA,
    NOTE_SPENT,
    NOTE_LOAN,
    NOTE_FILLED,
    NOTE_ENDED,
    NOTE_FAILED,
    NOTE_CLOSE,
    NOTE_GONE,
};

struct note {
    struct letter letter;
    struct relay *relay;
    enum note_kind kind;
};

struct greeting_note {
    struct note note;
    struct greeting greeting;
};

/* From spare_take. */
struct chunk {
    struct note note;
    struct chunk *prev, *next; /* at the end that received it */
    uint32_t start, end, capacity;
    bool is_awaited; /* its sender may be waiting for room, so its return wakes that */
    bool precedes_body;
    uint8_t data[];
};

struct relay {
    struct station *station;
    struct line_options options; /* with a reference to `tls` */
    /* Each of these is sent once, so that no note that matters needs memory. */
    struct note adopt, ended, failed, close; /* `close` returns as GONE */
    bool writes_after_end;                   /* written before ENDED */
    struct line_fault fault;                 /* written before FAILED */
    struct note lent;                        /* one at a time */
    struct loan loan;                        /* written before LOAN */
    size_t filled_bytes;                     /* written before FILLED */
    atomic_bool recalled;
    atomic_uint rank;

    /* Not by alignment: glibc before 2.38 cannot reuse a freed aligned block for its like. */
    char before_near[CACHE_LINE_BYTES];
    struct near_end {
        struct line line;
        struct chunk *input;
        size_t input_bytes;   /* in all, once read or filled in */
        size_t output_bytes;  /* in all */
        size_t output_weight; /* not yet returned */
        bool paused, write_blocked, ended, failed, closed;
    } near;

    char before_far[CACHE_LINE_BYTES];
    struct far_end {
        struct line *line; /* NULL until its first turn */
        struct turn turn;
        struct scout scout;
        struct chunk *output;
        size_t input_weight; /* not yet returned */
        unsigned reads_left; /* in this turn */
        /* The near end reads these three, but seldom. */
        _Atomic int64_t last_input_ns;
        atomic_size_t passed_bytes, written_bytes; /* in all, to the near end and the socket */
        bool has_loan, readable, write_blocked, ended, broken, told_broken, closing;
    } far;
};

/* What it takes of a window. */
static inline size_t chunk_weight(const struct chunk *chunk)
{
    return sizeof *chunk + chunk->capacity;
}

/* Empty. NULL when out of memory. */
struct chunk *chunk_new(size_t capacity);
/* Adds it to `weight`, which is what its sender has under way. */
void chunk_send(struct chunk *chunk, struct relay *relay, struct route *route, size_t *weight,
                void (*open)(struct letter *letter));
/* Takes the first off a list, and sends it back. */
void chunk_return(struct chunk **list, struct route *route, void (*open)(struct letter *letter));
void chunks_free(struct chunk **list);

/* On the near end's thread. Takes the socket, unless it fails (NULL: out of memory). */
struct line *relay_open(struct station *station, const struct line_options *options);

void relay_near_receive(struct letter *letter);
void relay_far_receive(struct letter *letter);
