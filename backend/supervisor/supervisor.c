/* Decides what an executor does next, and who is to blame when it fails. */
#include "backend/supervisor/supervisor.h"

#include <stdlib.h>

#include <utlist.h>

#include "backend/queue.h"
#include "backend/supervisor/cell.h"
#include "common/log.h"
#include "common/spares.h"
#include "common/units.h"

struct supervisor {
    const struct catalog *catalog;
    unsigned executor;
    const struct supervisor_events *events;
    void *owner;

    struct queue queue;
    struct cell_setup cell_setup;
    struct cell *cells;
    size_t cell_count;                    /* closing ones too */
    bool loading, withdrawn, overrunning; /* some cell is */
    bool closing;
};

static void refuse(struct supervisor *supervisor, struct run *run, enum cause cause,
                   const char *detail)
{
    supervisor->events->on_refused(run, cause, detail);
    spare_give(run);
}

static void refuse_waiting(struct supervisor *supervisor, const char *detail)
{
    for (struct run *run; (run = supervisor->queue.runs);) {
        queue_remove(&supervisor->queue, run);
        refuse(supervisor, run, CAUSE_UNAVAILABLE, detail);
    }
}

static void put_back(struct supervisor *supervisor, struct run *run)
{
    if (supervisor->closing || run->batch->origin->gone)
        refuse(supervisor, run, CAUSE_UNAVAILABLE, "the backend is stopping");
    else
        queue_put_back(&supervisor->queue, run);
}

/* Puts it back in parts of at most `part_size` requests. */
static void run_again_in_parts(struct supervisor *supervisor, struct run *run, uint32_t part_size)
{
    while (run->request_count > part_size) {
        struct run *part = run_split(run, part_size);
        if (!part) {
            refuse(supervisor, run, CAUSE_OVERLOADED, "the backend is out of memory");
            return;
        }
        put_back(supervisor, part);
    }
    put_back(supervisor, run);
}

static enum cause check_run(const struct supervisor *supervisor, const struct run *run,
                            struct tensor *inputs, struct error *error)
{
    const struct batch *batch = run->batch;
    if (!batch->model->placements[supervisor->executor].serving)
        return model_explain_load_error(batch->model, supervisor->executor, error);
    int64_t now_ns = clock_now_ns();
    if (now_ns > batch->deadline_ns &&
        (batch->request_count == 1 || now_ns > batch->last_deadline_ns))
        return error_set(error, CAUSE_DEADLINE, "the deadline passed in the backend's queue");
    if (!run_inputs(run, inputs))
        return error_set(error, CAUSE_BAD_REQUEST, "the batch's strings changed after they came");
    return CAUSE_OK;
}

/* NULL if the executor has given the model up. */
static struct cell *cell_of(const struct supervisor *supervisor, const struct model *model)
{
    struct cell *cell = supervisor->cells;
    while (cell && !loader_has(cell->loader, model))
        cell = cell->next;
    return cell;
}

static bool has_turn(const struct supervisor *supervisor, const struct cell *cell)
{
    for (const struct cell *other = supervisor->cells; other; other = other->next)
        if (other != cell && other->worker && worker_has_runs(other->worker))
            return false;
    return cell->worker && worker_has_room(cell->worker);
}

/* Moves the run from the queue, to a worker or to its end. False if it has to wait. */
static bool dispatch(struct supervisor *supervisor, struct run *run)
{
    const struct model *model = run->batch->model;
    struct cell *cell = cell_of(supervisor, model);
    if (cell && !has_turn(supervisor, cell))
        return false;
    struct tensor inputs[TENSOR_MAX_COUNT];
    struct error error;
    enum cause cause = check_run(supervisor, run, inputs, &error);
    if (cause == CAUSE_OK && !(cell && model->placements[supervisor->executor].held &&
                               worker_run(cell->worker, run, inputs)))
        return false;
    queue_remove(&supervisor->queue, run);
    if (cause != CAUSE_OK)
        refuse(supervisor, run, cause, error.text);
    return true;
}

/* Tells the owner what has changed of the cells as a whole. */
static void sum_up(struct supervisor *supervisor)
{
    bool loading = false, withdrawn = false, overrunning = false;
    for (const struct cell *cell = supervisor->cells; cell; cell = cell->next) {
        loading |= !cell->ready;
        withdrawn |= cell->withdrawn;
        overrunning |= cell->overrunning;
    }
    if (supervisor->withdrawn && !withdrawn)
        log_info("executor %u is back", supervisor->executor);
    if (supervisor->overrunning && !overrunning)
        log_info("executor %u no longer overruns", supervisor->executor);
    if (withdrawn && !supervisor->withdrawn)
        refuse_waiting(supervisor, "the executor cannot be kept running");
    bool changed = withdrawn != supervisor->withdrawn || overrunning != supervisor->overrunning;
    bool loaded = supervisor->loading && !loading;
    supervisor->loading = loading;
    supervisor->withdrawn = withdrawn;
    supervisor->overrunning = overrunning;
    if (changed)
        supervisor->events->on_executor_changed(supervisor->owner, supervisor->executor);
    if (loaded)
        supervisor->events->on_ready(supervisor->owner);
}

static bool moves_from_queue(const struct batch *batch)
{
    return batch->movable || batch->movable_unbegun;
}

static void hand_back(struct supervisor *supervisor, struct run *run)
{
    refuse(supervisor, run, CAUSE_UNAVAILABLE, "the executor overruns");
}

static void hand_back_unbegun(struct supervisor *supervisor, struct run *run)
{
    run->batch->left_unbegun = run->batch->movable_unbegun;
    hand_back(supervisor, run);
}

/* The notice goes first, so that the gateways choose another executor for what comes back. If an
 * answer on another lane overtakes it, the batch is handed back again. */
static void on_overrun(void *owner, struct cell *cell, struct run *run)
{
    struct supervisor *supervisor = owner;
    const struct batch *batch = run->batch;
    log_peer_fault("executor %u overruns: model \"%s\" has run for over %s", supervisor->executor,
                   batch->model->name, duration_text(overrun_allowance_ns(batch)).text);
    sum_up(supervisor);
    worker_kill_at(cell->worker,
                   overruns_kill_time_ns(&cell->overruns, batch, !batch->movable, clock_now_ns()));
    cell_recall(cell, NULL);
    if (batch->movable) {
        worker_disown_run(cell->worker);
        hand_back(supervisor, run);
    }
    struct run *next;
    DL_FOREACH_SAFE(supervisor->queue.runs, run, next) {
        if (moves_from_queue(run->batch)) {
            queue_remove(&supervisor->queue, run);
            hand_back_unbegun(supervisor, run);
        }
    }
}

static void close_cell(struct supervisor *supervisor, struct cell *cell)
{
    LL_DELETE(supervisor->cells, cell);
    supervisor->cell_count -= cell_close(cell);
}

static void feed(void *owner)
{
    struct supervisor *supervisor = owner;
    struct cell *cell, *next;
    /* The last cell stays even when empty, as the sign that the executor can run. */
    LL_FOREACH_SAFE(supervisor->cells, cell, next) {
        if (loader_is_empty(cell->loader) && supervisor->cells->next)
            close_cell(supervisor, cell);
        else
            cell_review(cell);
    }
    sum_up(supervisor);

    struct run *first = queue_first(&supervisor->queue);
    for (cell = supervisor->cells; first && cell; cell = cell->next)
        cell_recall(cell, first);
    while (first && dispatch(supervisor, first))
        first = queue_first(&supervisor->queue);

    for (cell = supervisor->cells; cell; cell = cell->next)
        if (cell->worker && worker_is_idle(cell->worker))
            loader_load_next(cell->loader, cell->worker, first ? first->batch->model : NULL);
}

static void on_interrupted(void *owner, const struct interruption *interruption)
{
    struct supervisor *supervisor = owner;
    supervisor->events->on_interrupted(supervisor->owner, supervisor->executor, interruption);
    if (interruption->status == STATUS_GONE)
        refuse_waiting(supervisor, interruption->cause.text);
}

static void on_returned(void *owner, struct run *run)
{
    put_back(owner, run);
}

static void on_ran(void *owner, struct run *run, const struct outcome *outcome)
{
    struct supervisor *supervisor = owner;
    if (outcome->cause == CAUSE_OK) {
        supervisor->events->on_outputs(run, outcome->outputs, outcome->run_ns);
        spare_give(run);
    } else if (run->request_count > 1 && outcome->cause != CAUSE_UNAVAILABLE) {
        run_again_in_parts(supervisor, run, (run->request_count + 1) / 2);
    } else {
        refuse(supervisor, run, outcome->cause, outcome->detail.text);
    }
}

/* Halving would cost a process at each step, so the suspects run one by one. */
static void blame_run(void *owner, struct run *run, const struct ending *ending)
{
    struct supervisor *supervisor = owner;
    struct error detail;
    error_format(&detail, "executor %u %s while it ran model \"%s\"", supervisor->executor,
                 ending->how.text, run->batch->model->name);
    log_peer_fault("%s; restarting it", detail.text);
    if (ending->condemned) {
        refuse(supervisor, run, CAUSE_DEADLINE, detail.text);
    } else if (ending->killed && !run->interrupted) {
        run->interrupted = true;
        put_back(supervisor, run);
    } else if (run->request_count > 1) {
        run_again_in_parts(supervisor, run, 1);
    } else {
        refuse(supervisor, run, CAUSE_MODEL_FAILED, detail.text);
    }
}

static void free_if_closed(struct supervisor *supervisor)
{
    if (supervisor->closing && supervisor->cell_count == 0)
        free(supervisor);
}

static void on_cell_closed(void *owner)
{
    struct supervisor *supervisor = owner;
    supervisor->cell_count--;
    free_if_closed(supervisor);
}

static const struct cell_events CELL_EVENTS = {
    .on_ran = on_ran,
    .on_overrun = on_overrun,
    .on_interrupted = on_interrupted,
    .on_returned = on_returned,
    .on_lost = blame_run,
    .on_change = feed,
    .on_closed = on_cell_closed,
};

static struct loader *take_new_models(const struct supervisor *supervisor)
{
    return loader_new(supervisor->catalog, supervisor->executor,
                      supervisor->events->on_model_changed, supervisor->owner);
}

/* Takes the loader, unless it fails. */
static bool add_cell(struct supervisor *supervisor, struct loader *loader, struct error *error)
{
    struct cell *cell = cell_new(&supervisor->cell_setup, loader, supervisor->cells != NULL, error);
    if (!cell)
        return false;
    LL_APPEND(supervisor->cells, cell);
    supervisor->cell_count++;
    supervisor->loading = true;
    return true;
}

struct supervisor *supervisor_new(uv_loop_t *loop, const struct backend_config *config,
                                  struct catalog *catalog, unsigned executor,
                                  const struct supervisor_events *events, void *owner,
                                  struct error *error)
{
    struct supervisor *supervisor = must_calloc(1, sizeof *supervisor);
    *supervisor = (struct supervisor){
        .catalog = catalog,
        .executor = executor,
        .events = events,
        .owner = owner,
        .cell_setup = {loop, config, executor, &CELL_EVENTS, supervisor},
    };
    struct loader *loader = take_new_models(supervisor);
    if (add_cell(supervisor, loader, error))
        return supervisor;
    loader_free(loader);
    free(supervisor);
    return NULL;
}

void supervisor_close(struct supervisor *supervisor)
{
    supervisor->closing = true;
    refuse_waiting(supervisor, "the backend is stopping");
    while (supervisor->cells)
        close_cell(supervisor, supervisor->cells);
    free_if_closed(supervisor);
}

void supervisor_load_new(struct supervisor *supervisor)
{
    struct error error = {""};
    struct loader *loader = take_new_models(supervisor);
    if (loader_is_empty(loader) || !add_cell(supervisor, loader, &error)) {
        loader_give_up(loader, error.text);
        loader_free(loader);
    }
}

bool supervisor_is_loading(const struct supervisor *supervisor)
{
    return supervisor->loading;
}

bool supervisor_unload(struct supervisor *supervisor, struct model *model)
{
    struct cell *cell = cell_of(supervisor, model);
    if (cell && !loader_unload(cell->loader, cell->worker, model))
        return false;
    feed(supervisor);
    return true;
}

void supervisor_submit(struct supervisor *supervisor, struct batch *batch)
{
    struct run *run = run_new(batch);
    if (!run) {
        struct run whole = run_whole(batch);
        supervisor->events->on_refused(&whole, CAUSE_OVERLOADED, "the backend is out of memory");
    } else if (supervisor->withdrawn) {
        refuse(supervisor, run, CAUSE_UNAVAILABLE, "the executor cannot be kept running");
    } else if (supervisor->overrunning && moves_from_queue(batch)) {
        hand_back_unbegun(supervisor, run);
    } else {
        struct run *shed = queue_admit(&supervisor->queue, run);
        if (shed)
            refuse(supervisor, shed, CAUSE_OVERLOADED, "the executor's queue is full");
        feed(supervisor);
    }
}

void supervisor_resume(struct supervisor *supervisor)
{
    feed(supervisor);
}

void supervisor_purge(struct supervisor *supervisor)
{
    struct run *run;
    for (struct cell *cell = supervisor->cells; cell; cell = cell->next) {
        if (!cell->worker)
            continue;
        if ((run = worker_recall(cell->worker, NULL)))
            queue_put_back(&supervisor->queue, run);
        worker_forget_slots(cell->worker);
    }
    struct run *next;
    DL_FOREACH_SAFE(supervisor->queue.runs, run, next) {
        if (run->batch->origin->gone) {
            queue_remove(&supervisor->queue, run);
            refuse(supervisor, run, CAUSE_CANCELLED, "the gateway has gone");
        }
    }
    feed(supervisor);
}

bool supervisor_is_withdrawn(const struct supervisor *supervisor)
{
    return supervisor->withdrawn;
}

bool supervisor_is_overrunning(const struct supervisor *supervisor)
{
    return supervisor->overrunning;
}
