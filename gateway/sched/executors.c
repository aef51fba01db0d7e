/* Keeps the executors sorted as batches are sent and end. */
#include "gateway/sched/executors.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Executors within this factor of each other count as alike, so that noise does not order them. */
#define SPEED_CLASS_STEP 1.25F
/* An executor is far if the way to it is half as long again as to the nearest, and this much more.
 */
#define LEAST_DETOUR_NS (300 * NS_PER_US)
/* One batch runs, one travels, one is being reported; and a long link holds some more. */
#define NEAR_DEPTH 3
#define SHORT_LINK_NS (4 * NS_PER_MS)
#define LINK_NS_PER_BATCH (2 * NS_PER_MS)
/* A batch that comes early only waits, while one that comes late leaves a GPU or a rail idle. */
#define TRANSFER_MARGIN_DIVISOR 8
/* Beyond the link's time, how long a backend may take to pass on that a batch has come. */
#define RELAY_NS (500 * NS_PER_US)
/* A gateway that wakes this late must still keep its turn: losing it costs a whole batch's wait. */
#define LATE_WAKE_NS (1500 * NS_PER_US)
/* Of the batches that a priority has set aside: one in the stages, and the next. */
#define ASIDE_DEPTH 2
/* How far overdue a batch is before it is set aside, in its input stages' times, if nothing more
 * urgent waits. Stages that are merely slow would answer less on time if they got more work. */
#define ASIDE_GRACE 3

/* Whether the entry goes before the executor. */
static bool goes_before(const struct lineup *entry, const struct sched_executor *executor)
{
    if (entry->free_ns != executor->free_ns)
        return entry->free_ns < executor->free_ns;
    if (entry->executor->speed_class != executor->speed_class)
        return entry->executor->speed_class < executor->speed_class;
    return entry->executor->index < executor->index;
}

/* Where it stands, or would stand, among the entries from `low` up to `high`. */
static size_t position_of(const struct executors *executors, const struct sched_executor *executor,
                          size_t low, size_t high)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (goes_before(&executors->line[middle], executor))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Call before changing what orders an executor, and `reorder` after. */
static size_t locate(const struct executors *executors, const struct sched_executor *executor)
{
    return executor->usable ? position_of(executors, executor, 0, executors->usable_count) : 0;
}

static void reorder(struct executors *executors, struct sched_executor *executor, size_t from)
{
    if (!executor->usable)
        return;
    struct lineup *line = executors->line;
    size_t to;
    if (from > 0 && !goes_before(&line[from - 1], executor)) {
        to = position_of(executors, executor, 0, from);
        memmove(&line[to + 1], &line[to], (from - to) * sizeof *line);
    } else {
        to = position_of(executors, executor, from + 1, executors->usable_count) - 1;
        memmove(&line[from], &line[from + 1], (to - from) * sizeof *line);
    }
    line[to] = (struct lineup){executor->free_ns, executor};
}

static void classify(struct executors *executors, struct sched_executor *executor)
{
    unsigned speed_class = executor->distance;
    if (executor->slowness >= SPEED_CLASS_STEP)
        speed_class += (unsigned)(logf(executor->slowness) / logf(SPEED_CLASS_STEP));
    if (speed_class == executor->speed_class)
        return;
    size_t position = locate(executors, executor);
    executors->slow_count += speed_class > 0;
    executors->slow_count -= executor->speed_class > 0;
    executor->speed_class = speed_class;
    reorder(executors, executor, position);
}

static void measure_distances(struct executors *executors)
{
    int64_t nearest_ns = executors->usable_count > 0 ? TIME_NEVER : 0;
    for (size_t i = 0; i < executors->usable_count; i++)
        nearest_ns = MIN(nearest_ns, executor_typical_way_ns(executors->line[i].executor));
    executors->nearest_ns = nearest_ns;
    executors->far_count = 0;
    for (size_t i = 0; i < executors->index_count; i++) {
        struct sched_executor *executor = executors->by_index[i];
        if (!executor)
            continue;
        int64_t detour_ns = executor_typical_way_ns(executor) - nearest_ns - nearest_ns / 2;
        for (executor->distance = 0; detour_ns >= LEAST_DETOUR_NS; detour_ns /= 2)
            executor->distance++;
        executors->far_count += executor->distance > 0;
        classify(executors, executor);
    }
}

void executors_fini(struct executors *executors)
{
    free(executors->line);
    free(executors->by_index);
}

struct sched_executor *executors_add(struct executors *executors, int64_t link_ns, void *owner)
{
    size_t index = 0;
    while (index < executors->index_count && executors->by_index[index])
        index++;
    if (index == executors->index_count) {
        size_t count = ++executors->index_count;
        executors->by_index = must_realloc(executors->by_index, count, sizeof *executors->by_index);
        executors->line = must_realloc(executors->line, count, sizeof *executors->line);
    }
    struct sched_executor *executor = must_calloc(1, sizeof(*executor));
    executor->free_ns = executor->done_ns = executor->others_until_ns = EXECUTOR_IDLE;
    executor->rails = 1;
    executor->depth = NEAR_DEPTH;
    executor->index = (unsigned)index;
    executor->slowness = 1;
    executor->owner = owner;
    link_time_init(&executor->link, link_ns);
    executors->by_index[index] = executor;
    executors_set_usable(executors, executor, true);
    return executor;
}

void executors_remove(struct executors *executors, struct sched_executor *executor)
{
    assert(executor->flight_count == 0);
    executors_set_usable(executors, executor, false);
    executors->slow_count -= executor->speed_class > 0;
    executors->far_count -= executor->distance > 0;
    executors->shared_count -= executor->shared;
    executors->by_index[executor->index] = NULL;
    free(executor);
}

void executors_set_usable(struct executors *executors, struct sched_executor *executor, bool usable)
{
    if (usable == executor->usable)
        return;
    size_t position = locate(executors, executor);
    executor->usable = usable;
    if (usable) {
        reorder(executors, executor, executors->usable_count++);
        executors->idle_count += executor_is_idle(executor);
    } else {
        memmove(&executors->line[position], &executors->line[position + 1],
                (--executors->usable_count - position) * sizeof *executors->line);
        executors->idle_count -= executor_is_idle(executor);
    }
    measure_distances(executors);
}

void executors_set_slowness(struct executors *executors, struct sched_executor *executor,
                            float slowness)
{
    executor->slowness = slowness;
    classify(executors, executor);
}

void executors_note_link(struct executors *executors, struct sched_executor *executor,
                         unsigned rails)
{
    executor->rails = rails;
    int64_t more =
        MAX(link_time_least_ns(&executor->link, 0) - SHORT_LINK_NS, 0) / LINK_NS_PER_BATCH;
    executor->depth = (unsigned)MIN(NEAR_DEPTH + (rails - 1) + more, SCHED_EXECUTOR_DEPTH);
    measure_distances(executors);
}

int64_t executor_hearing_ns(const struct sched_executor *executor)
{
    return (int64_t)(executor->link.base_ns + 2 * executor->link.deviation_ns) + RELAY_NS;
}

/* Gateways that all sent as an executor came free would find themselves behind each other. So the
 * first in turn sends early, and each of the rest only once it would have heard of that. */
static int64_t turn_delay_ns(const struct sched_executor *executor, int64_t lead_ns)
{
    int64_t hearing_ns = executor_hearing_ns(executor);
    if (executor->outlook.turn > 0)
        return executor->outlook.turn * hearing_ns;
    /* But a gateway that sent its lower slices' batches so early would hold up its urgent ones. */
    bool hurries = executor->only_urgent && executor->others_until_ns != EXECUTOR_IDLE;
    return -lead_ns - hearing_ns - executor->doubt_ns - (hurries ? LATE_WAKE_NS : 0);
}

int64_t executor_stages_free_ns(const struct sched_executor *executor, unsigned priority)
{
    int64_t free_ns = 0;
    for (unsigned i = 0; i < executor->flight_count; i++) {
        const struct flight *flight = executor->order[i];
        if (flight->stages.prepare_ns > 0 && !(flight->aside && flight->priority > priority))
            free_ns = MAX(free_ns, flight->prepared_ns);
    }
    return free_ns;
}

int64_t executor_stages_open_ns(const struct sched_executor *executor, unsigned priority)
{
    unsigned ahead = 0;
    int64_t open_ns = 0;
    for (unsigned i = 0; i < executor->flight_count; i++) {
        const struct flight *flight = executor->order[i];
        if (flight->aside && flight->priority <= priority) {
            ahead++;
            open_ns = flight->prepared_ns - (flight->delivered_ns - flight->sent_ns);
        }
    }
    return ahead < ASIDE_DEPTH ? open_ns : TIME_NEVER;
}

int64_t executor_opens_ns(const struct sched_executor *executor, int64_t now_ns)
{
    if (executor_is_idle(executor) && executor->outlook.turn == 0)
        return now_ns;
    if (executor_is_idle(executor))
        return MAX(executor->begin_ns + turn_delay_ns(executor, 0), now_ns);
    if (executor->free_ns == TIME_NEVER)
        return TIME_NEVER;
    const struct link_time *link = &executor->link;
    int64_t margin_ns = (int64_t)(2 * link->deviation_ns);
    int64_t lead_ns = executor->transfer_ns + margin_ns;
    int64_t opens_ns =
        executor->free_ns + (executor->shared ? turn_delay_ns(executor, lead_ns) : -lead_ns);
    opens_ns = MAX(opens_ns, now_ns);
    if (executor->flight_count == 0)
        return opens_ns;
    int64_t finish_ns = executor->order[executor->flight_count - 1]->stages.finish_ns;
    if (opens_ns >= executor->free_ns + finish_ns + (int64_t)link->base_ns + margin_ns)
        return TIME_NEVER;
    /* Where the link is the slower of the two, a batch need only be in time to keep a rail busy. */
    return MAX(opens_ns,
               executor_rail_free_ns(executor) - executor->transfer_ns / TRANSFER_MARGIN_DIVISOR);
}

static int64_t planned_done_ns(const struct sched_executor *executor)
{
    if (executor->flight_count == executor->aside_count &&
        executor->others_until_ns == EXECUTOR_IDLE && executor->others_queued_ns == 0)
        return EXECUTOR_IDLE;
    int64_t free_ns = MAX(executor->begin_ns, executor->others_until_ns);
    for (unsigned i = 0; i < executor->flight_count; i++)
        if (!executor->order[i]->aside)
            free_ns = MAX(free_ns, executor->order[i]->prepared_ns) + executor->order[i]->run_ns;
    return free_ns + executor->others_queued_ns;
}

/* Call when its batches, or the others', have changed. */
static void plan_time(struct executors *executors, struct sched_executor *executor)
{
    size_t position = locate(executors, executor);
    executors->idle_count -= executor->usable && executor_is_idle(executor);
    executor->done_ns = planned_done_ns(executor);
    unsigned depth = MIN(executor->depth + executor->aside_count, (unsigned)SCHED_EXECUTOR_DEPTH);
    executor->free_ns = executor->flight_count < depth ? executor->done_ns : TIME_NEVER;
    executors->idle_count += executor->usable && executor_is_idle(executor);
    reorder(executors, executor, position);
    executor->doubt_ns = executor->outlook.doubt_ns;
    for (unsigned i = 0; i < executor->flight_count; i++)
        if (!executor->order[i]->aside)
            executor->doubt_ns = MAX(executor->doubt_ns, executor->order[i]->doubt_ns);
}

void executors_share(struct executors *executors, struct sched_executor *executor,
                     const struct outlook *outlook, struct priorities used, int64_t now_ns)
{
    executors->shared_count = executors->shared_count - executor->shared + (outlook != NULL);
    executor->shared = outlook != NULL;
    executor->outlook = outlook ? *outlook : (struct outlook){0};
    int64_t told_ns = now_ns - (int64_t)executor->link.base_ns;
    if (executor->others_until_ns != EXECUTOR_IDLE || executor->flight_count == 0)
        executor->begin_ns = told_ns;
    int64_t running_ns = executor->outlook.running_ns;
    executor->others_until_ns = running_ns > 0 ? told_ns + running_ns : EXECUTOR_IDLE;
    executor->others_queued_ns = outlook_queued_ns(&executor->outlook, used.first);
    executor->only_urgent = outlook_grant_ns(&executor->outlook, used.last) == 0;
    plan_time(executors, executor);
}

/* Rises at once, and falls by one part in `slowness`. */
static int64_t recent_peak_ns(int64_t peak_ns, int64_t sample_ns, size_t slowness)
{
    return MAX(sample_ns, peak_ns - (peak_ns - sample_ns) / (int64_t)slowness);
}

/* An executor that is full is never idle, so one of its flights stays. */
static void set_aside(struct flight *flight)
{
    flight->aside_ns = TIME_NEVER;
    flight->aside = flight->executor->aside_count + 1 < SCHED_EXECUTOR_DEPTH;
    flight->executor->aside_count += flight->aside;
}

void executors_set_aside(struct executors *executors, int64_t now_ns)
{
    executors->aside_ns = TIME_NEVER;
    for (size_t i = 0; i < executors->index_count; i++) {
        struct sched_executor *executor = executors->by_index[i];
        for (unsigned k = 0; executor && k < executor->flight_count; k++) {
            struct flight *flight = executor->order[k];
            if (flight->aside_ns <= now_ns) {
                set_aside(flight);
                plan_time(executors, executor);
            }
            executors->aside_ns = MIN(executors->aside_ns, flight->aside_ns);
        }
    }
}

/* When the report of its last flight is clearly late. */
static int64_t overdue_ns(const struct sched_executor *executor, const struct flight *last)
{
    return executor->done_ns + executor->doubt_ns + last->stages.finish_ns +
           executor_hearing_ns(executor);
}

struct flight *executors_launch(struct executors *executors, struct sched_executor *executor,
                                const struct cargo *cargo, int64_t now_ns)
{
    uint64_t bytes = cargo->bytes;
    struct stage_span stages = cargo->stages;
    assert(executor->flight_count < SCHED_EXECUTOR_DEPTH);
    struct flight *flight = executor->flights;
    while (flight->shape)
        flight++;
    int64_t transfer_ns = (int64_t)((double)executor->link.per_byte_ns * (double)bytes);
    int64_t held_ns = MAX(executor_rail_free_ns(executor) - now_ns, 0);
    int64_t delivered_ns = now_ns + held_ns + transfer_ns;
    int64_t stages_free_ns =
        stages.prepare_ns > 0 ? executor_stages_free_ns(executor, cargo->priority) : 0;
    *flight = (struct flight){
        .executor = executor,
        .bytes = bytes,
        .sent_ns = now_ns,
        .run_ns = cargo->run_ns,
        .held_ns = held_ns,
        .delivered_ns = delivered_ns,
        .prepared_ns = MAX(delivered_ns, stages_free_ns) + stages.prepare_ns,
        .stages = stages,
        .doubt_ns = cargo->doubt_ns,
        .first = executor->flight_count == 0,
        .aside_ns = TIME_NEVER,
        .priority = cargo->priority,
    };
    /* A picture can take any time to decode, and the executor would stand idle meanwhile. */
    if (cargo->has_input_stages && stages.prepare_ns > MAX(cargo->patience_ns, 2 * cargo->run_ns))
        set_aside(flight);
    int64_t ready_ns = transfer_ns + (flight->aside ? 0 : stages.prepare_ns);
    double margin_ns = executor->link.least_per_byte_ns * (double)bytes / TRANSFER_MARGIN_DIVISOR;
    executor->transfer_ns = recent_peak_ns(executor->transfer_ns, ready_ns + (int64_t)margin_ns, 4);
    executors->transfer_ns =
        recent_peak_ns(executors->transfer_ns, executor->transfer_ns, 8 * executors->index_count);
    executor->order[executor->flight_count++] = flight;
    executors->flight_count++;
    plan_time(executors, executor);
    if (!flight->aside && cargo->has_input_stages) {
        int64_t grace_ns = cargo->patience_ns == TIME_NEVER ? ASIDE_GRACE * stages.prepare_ns : 0;
        flight->aside_ns = overdue_ns(executor, flight) + grace_ns;
        executors->aside_ns = MIN(executors->aside_ns, flight->aside_ns);
    }
    return flight;
}

void executors_land(struct executors *executors, struct flight *flight, int64_t now_ns)
{
    struct sched_executor *executor = flight->executor;
    unsigned kept = 0;
    for (unsigned i = 0; i < executor->flight_count; i++)
        if (executor->order[i] != flight)
            executor->order[kept++] = executor->order[i];
    executor->flight_count = kept;
    executor->aside_count -= flight->aside;
    executor->begin_ns = now_ns - (int64_t)executor->link.base_ns - flight->stages.finish_ns;
    plan_time(executors, executor);
    flight->shape = NULL;
    executors->flight_count--;
}
