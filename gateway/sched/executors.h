/* The executors, in the order in which they come free.
 *
 * Times here are those at which the scheduler sends: an executor is free when a batch of no bytes
 * would start on arrival. Its last batch is reported a round trip after that. */
#pragma once

#include "gateway/sched/stages.h"

#define EXECUTOR_IDLE INT64_MIN

/* A batch that was sent and has not ended. */
struct flight {
    struct sched_batch batch;
    struct sched_executor *executor;
    struct sched_shape *shape; /* NULL while this entry is unused */
    uint64_t bytes;
    int64_t sent_ns, run_ns;
    int64_t held_ns;      /* how long it was expected to wait for a rail */
    int64_t delivered_ns; /* when its last byte has left */
    int64_t prepared_ns;  /* and when it has passed its input stages, if any */
    struct stage_span stages;
    int64_t doubt_ns; /* how much longer it may well run */
    bool first;       /* nothing of ours was ahead of it */
    /* Set aside, it is taken to be in its stages, and the executor to be free of it. */
    bool aside;
    int64_t aside_ns; /* when it will be, unless it has ended; or TIME_NEVER */
    unsigned priority;
};

struct sched_executor {
    int64_t free_ns; /* EXECUTOR_IDLE, or TIME_NEVER when it holds all that it may */
    int64_t done_ns; /* the same, but a time even then */
    int64_t doubt_ns;
    unsigned speed_class; /* 0 for the fastest and nearest */
    unsigned index;       /* the lowest that was unused */
    bool usable;
    float slowness; /* its run times over those of each model's fastest executor */
    struct link_time link;
    unsigned distance; /* 0 for the nearest; one more each time the detour doubles */
    unsigned rails;
    unsigned depth; /* the batches that it may hold */
    int64_t
        transfer_ns;  /* about the longest that its last batches took to be ready, and a margin */
    int64_t begin_ns; /* the earliest that its first batch can have started */
    bool shared;
    bool only_urgent;         /* no slice of ours must keep its batches short here */
    int64_t others_until_ns;  /* when another gateway's batch ends; or EXECUTOR_IDLE */
    int64_t others_queued_ns; /* and how long those run that even our most urgent would follow */
    void *owner;
    unsigned flight_count, aside_count;
    struct flight *order[SCHED_EXECUTOR_DEPTH];
    struct flight flights[SCHED_EXECUTOR_DEPTH];
    struct outlook outlook; /* all zeros unless it is shared */
};

/* A usable executor's place in the order. */
struct lineup {
    int64_t free_ns;
    struct sched_executor *executor;
};

struct executors {
    /* The usable ones: the idle by speed, then the busy by time. An array, because decisions read
     * it by position far more often than batches change it. */
    struct lineup *line;
    size_t usable_count, idle_count, flight_count;
    size_t slow_count;                /* outside the fastest class, usable or not */
    size_t far_count, shared_count;   /* usable or not */
    int64_t nearest_ns;               /* the shortest typical way to a usable one */
    int64_t transfer_ns;              /* about the longest among them */
    int64_t aside_ns;                 /* no flight is to be set aside before then */
    struct sched_executor **by_index; /* with gaps */
    size_t index_count;
};

void executors_fini(struct executors *executors);
struct sched_executor *executors_add(struct executors *executors, int64_t link_ns, void *owner);
void executors_remove(struct executors *executors, struct sched_executor *executor);
void executors_set_usable(struct executors *executors, struct sched_executor *executor,
                          bool usable);
void executors_set_slowness(struct executors *executors, struct sched_executor *executor,
                            float slowness);

/* Call when what its link reports has changed. */
void executors_note_link(struct executors *executors, struct sched_executor *executor,
                         unsigned rails);

/* The most and the least urgent that this gateway has lately used; UINT_MAX if none. */
struct priorities {
    unsigned first, last;
};

/* NULL: it is ours alone. */
void executors_share(struct executors *executors, struct sched_executor *executor,
                     const struct outlook *outlook, struct priorities used, int64_t now_ns);

/* One figure by which links are compared. */
static inline int64_t executor_typical_way_ns(const struct sched_executor *executor)
{
    return link_time_least_ns(&executor->link, 256 * KIB);
}

static inline bool executor_is_idle(const struct sched_executor *executor)
{
    return executor->free_ns == EXECUTOR_IDLE;
}

/* When a rail to it has delivered its last batch; perhaps long ago. */
static inline int64_t executor_rail_free_ns(const struct sched_executor *executor)
{
    unsigned count = executor->flight_count;
    return count < executor->rails ? 0 : executor->order[count - executor->rails]->delivered_ns;
}

/* How long what one gateway sends to a shared executor takes to be known to another. */
int64_t executor_hearing_ns(const struct sched_executor *executor);

/* When its input stages have passed the last batch that this priority would follow; perhaps long
 * ago. */
int64_t executor_stages_free_ns(const struct sched_executor *executor, unsigned priority);

/* When a batch for its input stages may follow those that are set aside. TIME_NEVER: when one of
 * them has ended. */
int64_t executor_stages_open_ns(const struct sched_executor *executor, unsigned priority);

/* When it next takes a batch: a little before it is free, so that the batch travels meanwhile.
 * TIME_NEVER while its report is overdue. */
int64_t executor_opens_ns(const struct sched_executor *executor, int64_t now_ns);

/* When a batch that is sent as early as possible would start. */
static inline int64_t executor_start_ns(const struct sched_executor *executor, int64_t now_ns)
{
    return MAX(executor->free_ns, now_ns);
}

/* A batch, as it is expected to fare. */
struct cargo {
    uint64_t bytes;
    unsigned priority;
    struct stage_span stages;
    int64_t run_ns, doubt_ns;
    bool has_input_stages;
    int64_t patience_ns; /* how long more urgent slices can wait for it; TIME_NEVER without those */
};

/* The caller fills in the rest of the flight. */
struct flight *executors_launch(struct executors *executors, struct sched_executor *executor,
                                const struct cargo *cargo, int64_t now_ns);
/* Call at `aside_ns`. */
void executors_set_aside(struct executors *executors, int64_t now_ns);
void executors_land(struct executors *executors, struct flight *flight, int64_t now_ns);
