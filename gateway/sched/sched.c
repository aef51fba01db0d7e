/* The scheduler's entry points, and the decision that they lead to. */
#include "gateway/sched/sched.h"

#include <assert.h>
#include <stdlib.h>

#include <utlist.h>

#include "gateway/sched/admission.h"
#include "gateway/sched/choice.h"
#include "gateway/sched/devices.h"
#include "gateway/sched/launch.h"
#include "gateway/sched/neighbours.h"
#include "gateway/sched/pacing.h"

#define AT_ONCE INT64_MIN
/* How many open executors a queue is offered before it is passed over. */
#define EXECUTOR_TRIES 4

static_assert(SCHED_MAX_SLICES <= SHARING_MAX_SLICES, "an outlook has a bit for each slice");

struct sched {
    int64_t wake_ns;    /* nothing can be sent before */
    int64_t horizon_ns; /* a queue that is due later had no bearing on the last decision */
    uint32_t decision;
    struct shares shares;
    struct executors executors;
    struct backlog backlog;
    struct admission admission;
    struct launcher launcher;
    struct sched_model *models;
};

struct sched *sched_new(const struct sched_options *options)
{
    assert(options->slice_count > 0 && options->slice_count <= SCHED_MAX_SLICES);
    struct sched *sched = must_calloc(1, sizeof(*sched));
    sched->wake_ns = TIME_NEVER;
    shares_init(&sched->shares, options);
    backlog_init(&sched->backlog, &sched->shares, &sched->executors);
    sched->admission = (struct admission){
        .backlog = &sched->backlog,
        .executors = &sched->executors,
        .device_queue_bytes = options->device_queue_bytes,
        .slice_queue_bytes = options->slice_queue_bytes,
    };
    sched->launcher.backlog = &sched->backlog;
    sched->launcher.executors = &sched->executors;
    protection_init(&sched->launcher.protection, &sched->shares, &sched->executors);
    return sched;
}

void sched_free(struct sched *sched)
{
    if (!sched)
        return;
    assert(!sched->models);
    protection_fini(&sched->launcher.protection);
    backlog_fini(&sched->backlog);
    executors_fini(&sched->executors);
    shares_fini(&sched->shares);
    free(sched);
}

/* The cluster ---------------------------------------------------------------------------------- */

/* The next sweep plans every queue again. */
static void note_cluster_change(struct sched *sched)
{
    for (size_t i = 0; i < sched->backlog.queue_count; i++)
        sched->backlog.listings[i].sweep_ns = AT_ONCE;
    protection_forget(&sched->launcher.protection);
    sched->wake_ns = sched->backlog.sweep_ns = AT_ONCE;
}

static void count_neighbours(struct sched *sched, int sign)
{
    for (size_t i = 0; i < sched->executors.usable_count; i++)
        neighbours_count(&sched->shares, sched->executors.line[i].executor, sign);
}

void sched_reconfigure(struct sched *sched, const struct sched_options *options, int64_t now_ns)
{
    assert(options->slice_count >= sched->shares.count && options->slice_count <= SCHED_MAX_SLICES);
    shares_advance(&sched->shares, sched->executors.usable_count, now_ns);
    count_neighbours(sched, -1);
    shares_set_promises(&sched->shares, options);
    count_neighbours(sched, 1);
    sched->admission.device_queue_bytes = options->device_queue_bytes;
    sched->admission.slice_queue_bytes = options->slice_queue_bytes;
    sched->launcher.has_warning = false;
    note_cluster_change(sched);
}

bool sched_slice_is_busy(const struct sched *sched, unsigned slice)
{
    return sched->shares.slices[slice].requests > 0 || sched->shares.slices[slice].bytes > 0;
}

struct sched_executor *sched_executor_new(struct sched *sched, int64_t link_ns, void *owner,
                                          int64_t now_ns)
{
    struct sched_executor *executor = executors_add(&sched->executors, link_ns, owner);
    shares_advance(&sched->shares, sched->executors.usable_count, now_ns);
    return executor;
}

void sched_executor_free(struct sched *sched, struct sched_executor *executor, int64_t now_ns)
{
    for (struct sched_model *model = sched->models; model; model = model->next)
        model_unplace(model, executor);
    neighbours_count(&sched->shares, executor, -1);
    executors_remove(&sched->executors, executor);
    shares_advance(&sched->shares, sched->executors.usable_count, now_ns);
    note_cluster_change(sched);
}

void sched_executor_set_usable(struct sched *sched, struct sched_executor *executor, bool usable,
                               int64_t now_ns)
{
    if (executor->usable == usable)
        return;
    neighbours_count(&sched->shares, executor, -1);
    executors_set_usable(&sched->executors, executor, usable);
    neighbours_count(&sched->shares, executor, 1);
    for (struct sched_model *model = sched->models; model; model = model->next)
        if (model_placement(model, executor))
            model_survey(model);
    shares_advance(&sched->shares, sched->executors.usable_count, now_ns);
    note_cluster_change(sched);
}

void sched_executor_set_link(struct sched *sched, struct sched_executor *executor,
                             struct sched_link link)
{
    unsigned rails = MIN(MAX(link.rails, 1U), (unsigned)SCHED_EXECUTOR_DEPTH);
    if (!link_time_bound(&executor->link, link) && rails == executor->rails)
        return;
    executors_note_link(&sched->executors, executor, rails);
    for (struct sched_model *model = sched->models; model; model = model->next)
        if (model_placement(model, executor))
            model_rerank(model, model_placement(model, executor));
    note_cluster_change(sched);
}

struct sched_model *sched_model_new(struct sched *sched, void *owner)
{
    struct sched_model *model = model_new(owner);
    DL_APPEND(sched->models, model);
    return model;
}

void sched_model_set_limits(struct sched_model *model, unsigned max_rows, uint64_t max_bytes)
{
    model->max_rows = MAX(MIN(max_rows, SCHED_MAX_ROWS), 1U);
    model->max_bytes = max_bytes;
}

void sched_model_set_stages(struct sched_model *model, struct sched_stages stages)
{
    model->stages = stages;
}

void sched_model_free(struct sched *sched, struct sched_model *model)
{
    struct launcher *launcher = &sched->launcher;
    if (launcher->has_warning && launcher->warning.unprotected.model_owner == model->owner)
        launcher->has_warning = false;
    protection_forget(&launcher->protection);
    while (model->shapes_by_use)
        backlog_drop_shape(&sched->backlog, model->shapes_by_use);
    DL_DELETE(sched->models, model);
    model_free(model);
}

void sched_model_place(struct sched *sched, struct sched_model *model,
                       struct sched_executor *executor, const struct sched_timing *timings,
                       size_t timing_count)
{
    model_place(model, executor, timings, timing_count);
    note_cluster_change(sched);
}

void sched_model_unplace(struct sched *sched, struct sched_model *model,
                         struct sched_executor *executor)
{
    model_unplace(model, executor);
    note_cluster_change(sched);
}

void sched_model_shelve(struct sched *sched, struct sched_model *model,
                        struct sched_executor *executor, bool shelved)
{
    model_shelve(model, executor, shelved);
    note_cluster_change(sched);
}

int64_t sched_model_run_ns(const struct sched_model *model, const struct sched_executor *executor)
{
    const struct placement *placement = model_placement(model, executor);
    if (!placement || placement->pace.timed_rows == 0)
        return 0;
    return (int64_t)((double)placement->pace.warm_ns[0] * placement->pace.drift);
}

void sched_slice_connect(struct sched *sched, unsigned slice)
{
    sched->shares.slices[slice].connections++;
}

void sched_slice_disconnect(struct sched *sched, unsigned slice)
{
    if (--sched->shares.slices[slice].connections == 0)
        sched->wake_ns = AT_ONCE;
}

/* Other gateways ------------------------------------------------------------------------------- */

void sched_executor_share(struct sched *sched, struct sched_executor *executor,
                          const struct outlook *outlook, int64_t now_ns)
{
    uint64_t exposed = executor->outlook.exposed;
    struct priorities used = protection_priorities(&sched->launcher.protection, now_ns);
    neighbours_count(&sched->shares, executor, -1);
    executors_share(&sched->executors, executor, outlook, used, now_ns);
    neighbours_count(&sched->shares, executor, 1);
    if (executor->outlook.exposed != exposed)
        note_cluster_change(sched);
    sched->wake_ns = AT_ONCE;
}

unsigned sched_executor_wanted(const struct sched *sched, const struct sched_executor *executor,
                               int64_t now_ns)
{
    return neighbours_wanted(&sched->backlog, executor, now_ns);
}

size_t sched_claims(struct sched *sched, struct sched_executor *const *executors, size_t count,
                    struct claim *claims, int64_t now_ns)
{
    return protection_claims(&sched->launcher.protection, executors, count, claims, now_ns);
}

/* Requests ------------------------------------------------------------------------------------- */

enum cause sched_refusal_cause(enum sched_refusal refusal)
{
    static const enum cause causes[] = {
        [SCHED_ACCEPTED] = CAUSE_OK,
        [SCHED_NO_EXECUTOR] = CAUSE_UNAVAILABLE,
        [SCHED_TOO_SHORT] = CAUSE_DEADLINE,
        [SCHED_NO_TIME] = CAUSE_OVERLOADED,
        [SCHED_DEVICE_RATE] = CAUSE_RATE_LIMITED,
        [SCHED_UPLINK_RATE] = CAUSE_RATE_LIMITED,
        [SCHED_DEVICE_BYTES] = CAUSE_OVERLOADED,
        [SCHED_SLICE_BYTES] = CAUSE_OVERLOADED,
        [SCHED_SLICE_COUNT] = CAUSE_OVERLOADED,
        [SCHED_NO_ROOM] = CAUSE_OVERLOADED,
        [SCHED_REPLACED] = CAUSE_REPLACED,
    };
    return causes[refusal];
}

struct sched_verdict sched_admit(struct sched *sched, struct sched_request *request,
                                 const struct sched_ask *ask, int64_t now_ns)
{
    /* Among many devices this one is seldom in the cache, and it is needed last. */
    __builtin_prefetch(ask->device, 1);
    __builtin_prefetch((const char *)(ask->device + 1) - 1, 1);
    assert(ask->rows > 0 && ask->slice < sched->shares.count);
    return admission_decide(&sched->admission, request, ask, now_ns);
}

/* Refuses the older of two frames. Says whether this one is left. */
static bool replace_frame(struct sched *sched, struct sched_request *request, int64_t now_ns)
{
    struct sched_request *other = device_find_stream(request);
    if (!other)
        return true;
    if (other->serial > request->serial) {
        backlog_refuse(&sched->backlog, request, SCHED_REPLACED, now_ns);
        return false;
    }
    /* The queue keeps the older one's time, or a fast camera would never be served. */
    struct queue *queue = request->queue;
    if (!queue->replacing)
        queue->replaced_due_ns = other->queue->due_ns;
    queue->replacing = true;
    backlog_refuse(&sched->backlog, other, SCHED_REPLACED, now_ns);
    return true;
}

void sched_submit(struct sched *sched, struct sched_request *request, int64_t now_ns)
{
    assert(request->stage == STAGE_ADMITTED || request->stage == STAGE_SENT);
    request->queue->replacing &= request->queue->count > 0;
    if (request->stream != 0 && !replace_frame(sched, request, now_ns))
        return;
    struct queue *queue = request->queue;
    backlog_add(&sched->backlog, request);
    backlog_plan(&sched->backlog, queue, now_ns);

    /* Most requests join a queue that has a reason to wait, and need no decision. */
    size_t position = 0;
    struct sched_executor *open =
        choice_open_executor(&sched->executors, &position, NULL, &sched->wake_ns, now_ns);
    if (!open)
        return;
    bool waits =
        (queue->count > 1 || queue->due_ns > sched->horizon_ns) && sched->executors.slow_count == 0;
    sched->wake_ns = MIN(sched->wake_ns, waits ? queue->ready_ns : now_ns);
}

void sched_release(struct sched *sched, struct sched_request *request)
{
    assert(request->stage != STAGE_NONE);
    /* The requests of a batch are released one after another. */
    __builtin_prefetch(request->next);
    backlog_forget(&sched->backlog, request);
    admission_release(&sched->admission, request);
}

struct sched_verdict sched_hold_bytes(struct sched *sched, struct sched_device *device,
                                      unsigned slice, uint64_t before, uint64_t after)
{
    return admission_hold_bytes(&sched->admission, device, slice, before, after);
}

/* Decisions ------------------------------------------------------------------------------------ */

/* Refuses the requests at its head that no executor could answer in time any more. */
static void expire(struct sched *sched, struct queue *queue, int64_t now_ns)
{
    while (queue->count > 0) {
        struct sched_request *first = queue->first;
        if (!queue->model->fastest)
            backlog_refuse(&sched->backlog, first, SCHED_NO_EXECUTOR, now_ns);
        else if (first->deadline_ns - now_ns < MAX(pacing_least_ns(queue, first->rows), 1))
            backlog_refuse(&sched->backlog, first, SCHED_NO_TIME, now_ns);
        else
            break;
    }
    backlog_plan(&sched->backlog, queue, now_ns);
}

static void sweep(struct sched *sched, int64_t now_ns)
{
    struct backlog *backlog = &sched->backlog;
    backlog->sweep_ns = TIME_NEVER;
    for (size_t i = backlog->queue_count; i-- > 0;) {
        const struct listing *listing = &backlog->listings[i];
        if (listing->sweep_ns > now_ns) {
            backlog->sweep_ns = MIN(backlog->sweep_ns, listing->sweep_ns);
        } else {
            expire(sched, listing->queue, now_ns);
            sched->wake_ns = AT_ONCE;
        }
    }
}

static struct flight *offer(struct sched *sched, struct queue *queue, int64_t *wake_ns,
                            int64_t now_ns)
{
    for (size_t position = 0, tries = 0; queue->count > 0 && tries < EXECUTOR_TRIES; position++) {
        struct sched_executor *executor =
            choice_open_executor(&sched->executors, &position, queue, wake_ns, now_ns);
        if (!executor)
            break;
        /* Those that hang stand first, as if idle, and must not use up the tries. */
        if (launch_must_await_stages(&sched->backlog, queue, executor, wake_ns, now_ns))
            continue;
        tries++;
        struct flight *flight = launch_batch(&sched->launcher, queue, executor, wake_ns, now_ns);
        if (flight)
            return flight;
    }
    return NULL;
}

static struct flight *decide(struct sched *sched, int64_t now_ns)
{
    shares_advance(&sched->shares, sched->executors.usable_count, now_ns);
    if (++sched->decision == 0)
        sched->decision++;
    int64_t wake_ns = sched->horizon_ns = TIME_NEVER;
    while (sched->backlog.queue_count > 0) {
        struct choice choice = choice_make(&sched->backlog, sched->decision, now_ns);
        struct queue *queue = choice.queue;
        if (!queue) {
            wake_ns = MIN(wake_ns, choice.wake_ns);
            sched->horizon_ns = choice.horizon_ns;
            break;
        }
        /* Its times date from its last arrival, so its head may have expired since. */
        size_t count = queue->count;
        if (queue->due_ns < now_ns)
            expire(sched, queue, now_ns);
        if (queue->count != count)
            continue;
        struct flight *flight = offer(sched, queue, &wake_ns, now_ns);
        if (flight)
            return flight;
        queue->passed_in = sched->decision;
    }
    sched->wake_ns = wake_ns;
    return NULL;
}

bool sched_next(struct sched *sched, int64_t now_ns, struct sched_action *action)
{
    if (now_ns >= sched->backlog.sweep_ns)
        sweep(sched, now_ns);
    if (now_ns >= sched->executors.aside_ns) {
        executors_set_aside(&sched->executors, now_ns);
        sched->wake_ns = AT_ONCE;
    }
    struct flight *flight = now_ns >= sched->wake_ns ? decide(sched, now_ns) : NULL;
    if (flight) {
        *action = (struct sched_action){.kind = SCHED_SEND, .batch = &flight->batch};
        return true;
    }
    if (now_ns >= sched->backlog.sweep_ns)
        sweep(sched, now_ns);
    struct sched_request *refused = backlog_pop_refused(&sched->backlog);
    if (refused) {
        *action = (struct sched_action){
            .kind = SCHED_REFUSE,
            .refused = {refused, admission_late_verdict(refused, now_ns)},
        };
        return true;
    }
    if (sched->launcher.has_warning) {
        sched->launcher.has_warning = false;
        *action = sched->launcher.warning;
        return true;
    }
    sched->wake_ns = MAX(sched->wake_ns, now_ns + 1);
    return false;
}

int64_t sched_wake_ns(const struct sched *sched)
{
    if (sched->backlog.queue_count == 0)
        return TIME_NEVER;
    return MIN(MIN(sched->wake_ns, sched->backlog.sweep_ns), sched->executors.aside_ns);
}

void sched_batch_end(struct sched *sched, struct sched_batch *batch,
                     const struct sched_measurement *measured, int64_t now_ns)
{
    struct flight *flight = CONTAINER_OF(batch, struct flight, batch);
    const struct sched_shape *shape = flight->shape;
    launch_end(&sched->launcher, flight, measured, now_ns);
    for (struct queue *queue = shape->queues; queue; queue = queue->sibling)
        backlog_plan(&sched->backlog, queue, now_ns);
    sched->wake_ns = AT_ONCE;
}

struct sched_holdings sched_holdings(const struct sched *sched)
{
    struct sched_holdings holdings = {
        .waiting_requests = sched->backlog.request_count,
        .batches = sched->executors.flight_count,
    };
    for (size_t i = 0; i < sched->shares.count; i++)
        holdings.bytes += sched->shares.slices[i].bytes;
    return holdings;
}

struct sched_slice_load sched_slice_load(const struct sched *sched, unsigned slice)
{
    const struct share *share = &sched->shares.slices[slice];
    struct sched_slice_load load = {.connections = share->connections, .bytes = share->bytes};
    for (size_t i = 0; i < sched->backlog.queue_count; i++)
        if (sched->backlog.listings[i].slice == slice)
            load.waiting_requests += sched->backlog.listings[i].queue->count;
    return load;
}
