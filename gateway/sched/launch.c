/* Sizes a batch within its slice's allowance, charges for it, and feeds its times back. */
#include "gateway/sched/launch.h"

#include "gateway/sched/batching.h"
#include "gateway/sched/neighbours.h"
#include "gateway/sched/pacing.h"
#include "gateway/sched/reach.h"

#define PROTECTING_DEVIATIONS 3.0
#define RIDING_DEVIATIONS 6.0 /* riders must not make their hosts late */
#define NEW_SHAPE_FADING 0.98F
#define UNTRIED_DOUBT 0.25
#define SLOWNESS_GAIN 0.25F

/* A run's length as protection counts it. */
static struct estimate long_run(const struct sched_shape *shape, const struct placement *placement)
{
    struct estimate run = shape_run(shape, placement);
    run.stretch += PROTECTING_DEVIATIONS * shape->model->spread.deviation;
    return run;
}

static unsigned rows_within(const struct estimate *run, int64_t limit_ns, unsigned rows)
{
    if (limit_ns == TIME_NEVER)
        return rows;
    unsigned fit = estimate_rows(run, limit_ns, rows);
    /* Rows that add next to nothing to one request's time may as well go with it. */
    if (fit == 0)
        fit = estimate_rows(run, estimate_ns(run, 1) / 10 * 11, rows);
    return MAX(fit, 1U);
}

/* Our own urgent requests also wait while the executor waits for a batch's bytes. */
static void add_transfer(struct estimate *run, const struct queue *queue,
                         const struct placement *placement, const struct allowance *allowance)
{
    run->per_row_ns = placement->executor->link.per_byte_ns * (double)queue->row_bytes;
    run->head_start_ns = (double)allowance->head_start_ns;
}

static unsigned allowed_rows(const struct queue *queue, const struct placement *placement,
                             const struct allowance *allowance)
{
    bool limited = allowance->run_ns != TIME_NEVER || allowance->granted_ns != TIME_NEVER;
    /* A shape that never ran could take any time, so it is tried on one request where a mistake
     * would cost an urgent slice, or where there is nothing to guess from. */
    if (!queue->shape->cost.tried && (limited || placement->pace.timed_rows == 0))
        return 1;
    struct estimate run = long_run(queue->shape, placement);
    unsigned rows = rows_within(&run, allowance->granted_ns, queue_max_rows(queue));
    add_transfer(&run, queue, placement, allowance);
    stages_add_preparing(&run, queue_stages(queue), &queue->stage_cost, 0);
    return rows_within(&run, allowance->run_ns, rows);
}

static unsigned priority_of(const struct backlog *backlog, const struct queue *queue)
{
    return backlog->shares->slices[queue->slice].promise.priority;
}

bool launch_must_await_stages(const struct backlog *backlog, const struct queue *queue,
                              const struct sched_executor *executor, int64_t *wake_ns,
                              int64_t now_ns)
{
    if (!queue_stages(queue)->on_inputs)
        return false;
    int64_t open_ns = executor_stages_open_ns(executor, priority_of(backlog, queue));
    if (open_ns > now_ns)
        *wake_ns = MIN(*wake_ns, open_ns);
    return open_ns > now_ns;
}

/* Whether the queue must leave the executor to other gateways: to their batches that go first, or
 * to their urgent slices. Their next report wakes the scheduler. */
static bool must_yield(const struct backlog *backlog, const struct queue *queue,
                       const struct placement *placement, const struct allowance *allowance,
                       int64_t now_ns)
{
    const struct sched_executor *executor = placement->executor;
    if (outlook_queued_ns(&executor->outlook, priority_of(backlog, queue)) >
        executor->others_queued_ns)
        return true;
    struct estimate run = shape_run(queue->shape, placement);
    int64_t run_ns = estimate_ns(&run, queue->first->rows);
    return run_ns > allowance->granted_ns && neighbours_allow_anywhere(backlog, queue, run_ns) &&
           !shares_is_starved(backlog->shares, queue->slice, now_ns);
}

/* Whether the queue must leave the executor idle for an urgent slice. */
static bool must_hold(struct launcher *launcher, const struct queue *queue,
                      const struct placement *placement, const struct allowance *allowance,
                      int64_t *wake_ns, int64_t now_ns)
{
    if (allowance->safe_ns == TIME_NEVER)
        return false;
    struct estimate run = shape_run(queue->shape, placement);
    if (!queue->shape->cost.tried)
        run.stretch += UNTRIED_DOUBT;
    add_transfer(&run, queue, placement, allowance);
    int64_t run_ns = estimate_ns(&run, queue->first->rows);
    if (run_ns <= allowance->safe_ns)
        return false;
    if (allowance->retry_ns != TIME_NEVER &&
        !shares_is_starved(launcher->backlog->shares, queue->slice, now_ns)) {
        *wake_ns = MIN(*wake_ns, MAX(allowance->retry_ns, now_ns + 1));
        return true;
    }
    if (!launcher->has_warning &&
        protection_should_warn(&launcher->protection, allowance->urgent_slice, now_ns)) {
        launcher->has_warning = true;
        launcher->warning = (struct sched_action){
            .kind = SCHED_WARN_UNPROTECTED,
            .unprotected = {allowance->urgent_slice, queue->slice, queue->model->owner, run_ns},
        };
    }
    return false;
}

/* Other slices' requests ride along where the batch has room before its deadline. Returns the
 * time that they are charged. */
static int64_t take_riders(struct launcher *launcher, const struct queue *host,
                           const struct placement *placement, struct opening opening,
                           struct draft *draft, int64_t now_ns)
{
    struct backlog *backlog = launcher->backlog;
    const struct share *slices = backlog->shares->slices;
    struct estimate run = shape_run(host->shape, placement);
    int64_t charged_ns = 0;
    /* A rider's picture could take any time to decode. */
    if (queue_stages(host)->on_inputs)
        return 0;
    opening.trip.stretch +=
        (RIDING_DEVIATIONS - REQUIRED_DEVIATIONS) * host->model->spread.deviation;
    for (struct queue *queue = host->shape->queues; queue; queue = queue->sibling) {
        const struct share *share = &slices[queue->slice];
        if (queue == host || queue->count == 0 || share->promise.limit < 1 ||
            share->promise.priority < slices[host->slice].promise.priority ||
            share_is_congested(share, now_ns))
            continue;
        struct allowance allowance =
            protection_allow(&launcher->protection, queue->slice, placement->executor, now_ns);
        unsigned rows = allowed_rows(queue, placement, &allowance);
        opening.max_rows = MIN(opening.max_rows, rows);
        struct draft before = *draft;
        batching_top_up(backlog, queue, &opening, draft);
        if (draft->count == before.count)
            continue;
        int64_t added_ns = estimate_ns(&run, draft->rows) - estimate_ns(&run, before.rows);
        shares_charge(backlog->shares, queue->slice, added_ns, now_ns);
        charged_ns += added_ns;
        backlog_note_served(backlog, queue, draft->count - before.count, draft->rows - before.rows,
                            now_ns);
        backlog_plan(backlog, queue, now_ns);
    }
    return charged_ns;
}

static struct flight *send_draft(struct launcher *launcher, const struct queue *queue,
                                 const struct placement *placement, const struct draft *draft,
                                 int64_t riders_ns, int64_t patience_ns, int64_t now_ns)
{
    struct estimate run = shape_run(queue->shape, placement);
    int64_t run_ns = estimate_ns(&run, draft->rows);
    double doubt = queue->shape->cost.tried ? PROTECTING_DEVIATIONS * queue->model->spread.deviation
                                            : UNTRIED_DOUBT;
    double late_ns =
        PROTECTING_DEVIATIONS * placement->executor->link.per_byte_deviation_ns * draft->bytes;
    struct cargo cargo = {
        .bytes = draft->bytes,
        .priority = priority_of(launcher->backlog, queue),
        .stages = queue_stage_span(queue, draft->rows),
        .run_ns = run_ns,
        .doubt_ns = (int64_t)(doubt * (double)run_ns + late_ns),
        .has_input_stages = queue_stages(queue)->on_inputs,
        .patience_ns = patience_ns,
    };
    struct flight *flight =
        executors_launch(launcher->executors, placement->executor, &cargo, now_ns);
    flight->shape = queue->shape;
    flight->shape->users++;
    flight->batch = (struct sched_batch){
        .executor_owner = placement->executor->owner,
        .model_owner = queue->model->owner,
        .slice = queue->slice,
        .requests = draft->requests,
        .request_count = draft->count,
        .rows = draft->rows,
        .deadline_ns = draft->deadline_ns,
        .expected_ns = queue->shape->cost.tried ? MAX(run_ns, 1) : 0,
        .movable = queue->model->usable_count > 1,
    };
    shares_charge(launcher->backlog->shares, queue->slice, run_ns - riders_ns, now_ns);
    return flight;
}

static void rate_executor(struct launcher *launcher, struct sched_model *model,
                          struct placement *placement)
{
    model_rerank(model, placement);
    if (!model->fastest)
        return;
    struct sched_executor *executor = placement->executor;
    double ratio = pace_typical_ns(&placement->pace) / pace_typical_ns(&model->fastest->pace);
    float slowness = executor->slowness + SLOWNESS_GAIN * ((float)ratio - executor->slowness);
    executors_set_slowness(launcher->executors, executor, slowness);
}

struct flight *launch_batch(struct launcher *launcher, struct queue *queue,
                            struct sched_executor *executor, int64_t *wake_ns, int64_t now_ns)
{
    struct backlog *backlog = launcher->backlog;
    struct placement *placement = model_placement(queue->model, executor);
    struct allowance allowance =
        protection_allow(&launcher->protection, queue->slice, executor, now_ns);
    if ((executor->shared && must_yield(backlog, queue, placement, &allowance, now_ns)) ||
        must_hold(launcher, queue, placement, &allowance, wake_ns, now_ns))
        return NULL;

    const struct executors *executors = launcher->executors;
    backlog->shares->slices[queue->slice].out_of_reach =
        executors->usable_count - reach_usable_count(queue, executors);
    bool idle = executor_is_idle(executor);
    struct opening opening = {
        .trip = queue_trip(queue, placement, REQUIRED_DEVIATIONS),
        .start_ns = executor_start_ns(executor, now_ns),
        .max_rows = allowed_rows(queue, placement, &allowance),
        .contested = reach_idle_count(queue, executors) <= idle,
        .far = executor->distance > queue->model->fastest->executor->distance,
    };
    int64_t leave_ns = MAX(executor_rail_free_ns(executor), now_ns);
    if (queue_stages(queue)->on_inputs)
        leave_ns = MAX(leave_ns, executor_stages_free_ns(executor, priority_of(backlog, queue)));
    opening.start_ns = MAX(opening.start_ns, leave_ns);
    opening.trip.head_start_ns = (double)(opening.start_ns - leave_ns);
    if (queue->shape->cost.tried) {
        queue->allowed_rows[1] = queue->allowed_rows[0];
        queue->allowed_rows[0] = opening.max_rows;
    }
    if (!idle)
        opening.trip.fixed_ns += (double)executor->doubt_ns / PROTECTING_DEVIATIONS;
    struct draft draft = DRAFT_EMPTY;
    if (queue->replacing || share_is_congested(&backlog->shares->slices[queue->slice], now_ns))
        batching_by_turn(backlog, queue, &opening, &draft, now_ns);
    else
        batching_by_deadline(backlog, queue, &opening, &draft, now_ns);

    struct flight *flight = NULL;
    if (draft.count > 0) {
        queue->replacing = false;
        share_note_turn(&backlog->shares->slices[queue->slice], draft.last_turn);
        backlog_note_served(backlog, queue, draft.count, draft.rows, now_ns);
        int64_t riders_ns = take_riders(launcher, queue, placement, opening, &draft, now_ns);
        flight =
            send_draft(launcher, queue, placement, &draft, riders_ns, allowance.run_ns, now_ns);
    } else if (idle && placement != queue->model->fastest &&
               estimate_doubt(&placement->pace, &queue->shape->cost, &executor->link, now_ns)) {
        rate_executor(launcher, queue->model, placement);
    }
    backlog_plan(backlog, queue, now_ns);
    return flight;
}

static void learn_stages(struct flight *flight, const struct sched_measurement *measured,
                         int64_t now_ns)
{
    flight->stages = (struct stage_span){measured->prepare_ns, measured->finish_ns};
    for (struct queue *queue = flight->shape->queues; queue; queue = queue->sibling)
        if (queue->slice == flight->batch.slice)
            stages_learn(queue_stages(queue), &queue->stage_cost, flight->batch.rows,
                         flight->stages, now_ns);
}

void launch_end(struct launcher *launcher, struct flight *flight,
                const struct sched_measurement *measured, int64_t now_ns)
{
    struct sched_shape *shape = flight->shape;
    struct sched_executor *executor = flight->executor;
    struct placement *placement = model_placement(shape->model, executor);
    if (measured) {
        /* With no batch ahead of it, ours or another gateway's, its wait is part of the way. */
        int64_t outside_ns = now_ns - flight->sent_ns - flight->held_ns - measured->prepare_ns -
                             measured->run_ns - measured->finish_ns;
        learn_stages(flight, measured, now_ns);
        if (now_ns > flight->batch.deadline_ns)
            protection_note_late(&launcher->protection, flight->batch.slice, now_ns);
        link_time_learn(&executor->link, flight->bytes,
                        outside_ns - (flight->first && !executor->shared ? 0 : measured->wait_ns));
        shares_charge(launcher->backlog->shares, flight->batch.slice,
                      measured->run_ns - flight->run_ns, now_ns);
    }
    if (measured && placement) {
        bool was_new = !shape->cost.tried;
        estimate_learn(&placement->pace, &shape->cost, &shape->model->spread, flight->batch.rows,
                       measured->run_ns, now_ns);
        if (was_new)
            shape->model->new_shape_factor =
                MAX(shape->cost.factor[0], NEW_SHAPE_FADING * shape->model->new_shape_factor);
        rate_executor(launcher, shape->model, placement);
    }
    shape->users--;
    executors_land(launcher->executors, flight, now_ns);
}
