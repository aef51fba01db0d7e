/* A supervisor over real child processes, which are this program with the scripted executor. */
#include <stdio.h>

#include "backend/executor/child.h"
#include "backend/supervisor/supervisor.h"
#include "common/spares.h"
#include "tests/unit/backend/refusals.h"
#include "tests/unit/backend/scripted.h"
#include "tests/unit/common/check.h"

#define MAX_BATCHES 16
#define SLOT_BYTES 64
#define URGENT 1
#define BULK 3

/* Events carry no owner, so there is one rig. A request is one byte. */
static struct rig {
    uv_loop_t loop;
    struct latency_profile profiles[4];
    struct executor_config executor;
    struct backend_config config;
    struct catalog catalog;
    struct supervisor *supervisor;
    struct origin origin;

    struct region region;
    struct link_slot slots[MAX_BATCHES];
    struct batch *batches[MAX_BATCHES];
    size_t batch_count;

    bool ready;
    size_t unanswered;
    char answered[64]; /* the outputs, in the order that they came */
    struct refusals refused;
} rig;

static void on_outputs(const struct run *run, const struct tensor *outputs, int64_t run_ns)
{
    (void)run_ns;
    text_append(rig.answered, sizeof rig.answered, "%.*s", (int)outputs[0].length,
                (const char *)outputs[0].data);
    rig.unanswered -= run->request_count;
}

static void on_refused(const struct run *run, enum cause cause, const char *detail)
{
    refusals_note(&rig.refused, run, cause, detail);
    rig.unanswered -= run->request_count;
}

static void on_ready(void *owner)
{
    (void)owner;
    rig.ready = true;
}

static void on_executor_changed(void *owner, unsigned executor)
{
    (void)owner;
    (void)executor;
}

static void on_model_changed(void *owner, const struct model *model)
{
    (void)owner;
    assert_false(model_is_served(model, 1));
}

static const struct supervisor_events EVENTS = {
    .on_outputs = on_outputs,
    .on_refused = on_refused,
    .on_ready = on_ready,
    .on_executor_changed = on_executor_changed,
    .on_model_changed = on_model_changed,
};

#define run_until(condition)                                                                       \
    while (!(condition))                                                                           \
    uv_run(&rig.loop, UV_RUN_ONCE)

/* `names` ends with NULL. */
static void start(const char *const *names)
{
    rig = (struct rig){0};
    for (size_t i = 0; names[i]; i++, rig.executor.profile_count++) {
        snprintf(rig.profiles[i].name, NAME_SIZE, "%s", names[i]);
        rig.profiles[i].max_batch = SLOT_BYTES;
    }
    rig.executor.profiles = rig.profiles;
    rig.config = (struct backend_config){
        .executors = &rig.executor,
        .executor_count = 1,
        .max_result_bytes = MIB,
        .run_timeout_ns = 60 * NS_PER_S,
        .load_timeout_ns = 60 * NS_PER_S,
    };
    struct error error;
    assert_int_equal(uv_loop_init(&rig.loop), 0);
    assert_int_equal(catalog_init(&rig.catalog, &rig.config, &error), STATUS_OK);
    assert_int_equal(region_init(&rig.region, "slots", MIB, &error), STATUS_OK);
    rig.supervisor = supervisor_new(&rig.loop, &rig.config, &rig.catalog, 0, &EVENTS, NULL, &error);
    assert_non_null(rig.supervisor);
    run_until(rig.ready);
}

static int setup(void **state)
{
    (void)state;
    start((const char *const[]){"m", NULL});
    return 0;
}

static void stop(void)
{
    if (rig.supervisor)
        supervisor_close(rig.supervisor);
    rig.supervisor = NULL;
    uv_run(&rig.loop, UV_RUN_DEFAULT);
}

static int teardown(void **state)
{
    (void)state;
    stop();
    while (rig.batch_count > 0)
        spare_give(rig.batches[--rig.batch_count]);
    region_fini(&rig.region);
    catalog_fini(&rig.catalog);
    return rig.unanswered == 0 ? uv_loop_close(&rig.loop) : -1;
}

/* A batch for the last model, which is not yet submitted. */
static struct batch *batch_of(const char *requests, uint32_t priority)
{
    size_t count = strlen(requests);
    struct link_slot *slot = &rig.slots[rig.batch_count];
    *slot = (struct link_slot){rig.region.base + rig.batch_count * SLOT_BYTES, count, &rig.region};
    memcpy(slot->payload, requests, slot->length);

    uint32_t rows[SLOT_BYTES];
    for (size_t i = 0; i < count; i++)
        rows[i] = 1;
    Offramp__Backhaul__Region input = {
        .type = TENSOR_UINT8, .n_shape = 2, .shape = (uint64_t[]){count, 1}, .length = count};
    const Offramp__Backhaul__Batch message = {
        .model = (uint32_t)rig.catalog.model_count - 1,
        .priority = priority,
        .remaining_ns = 600 * NS_PER_S,
        .n_rows = count,
        .rows = rows,
        .n_inputs = 1,
        .inputs = (Offramp__Backhaul__Region *[]){&input},
    };
    struct batch **batch = &rig.batches[rig.batch_count++];
    struct error error;
    if (batch_new(&message, slot, &rig.catalog, MIB, clock_now_ns(), batch, &error) != CAUSE_OK)
        fail_msg("%s", error.text);
    (*batch)->origin = &rig.origin;
    rig.unanswered += count;
    return *batch;
}

static struct batch *submit(const char *requests, uint32_t priority)
{
    struct batch *batch = batch_of(requests, priority);
    supervisor_submit(rig.supervisor, batch);
    return batch;
}

static void assert_outcome(const char *answered, const char *refused, enum cause cause,
                           const char *detail)
{
    run_until(rig.unanswered == 0);
    assert_string_equal(rig.answered, answered);
    assert_string_equal(rig.refused.requests, refused);
    assert_int_equal(rig.refused.cause, cause);
    assert_contains(rig.refused.detail.text, detail);
}

static void an_urgent_batch_overtakes_one_that_the_child_has_not_started(void **state)
{
    (void)state;
    struct batch *running = submit("W", URGENT);
    submit("cc", BULK);
    submit("dd", BULK);
    submit("bb", URGENT);
    running->slot->payload[0] = 'a';
    assert_outcome("abbccdd", "", CAUSE_OK, "");
}

static void requests_that_fail_do_so_alone(void **state)
{
    (void)state;
    submit("aaFaaaFa", BULK); /* its parts may run in any order */
    assert_outcome("aaaaaa", "FF", CAUSE_MODEL_FAILED, "an index out of range");
}

static void a_request_that_crashes_spares_its_batch_and_the_next(void **state)
{
    (void)state;
    submit("aCb", BULK);
    submit("cd", BULK);
    assert_outcome("abcd", "C", CAUSE_MODEL_FAILED, "died of signal");
}

static void a_request_that_always_gets_its_process_killed_is_given_up(void **state)
{
    (void)state;
    submit("aKb", BULK);
    assert_outcome("ab", "K", CAUSE_MODEL_FAILED, "died of signal 9");
}

static void a_run_that_hangs_is_ended(void **state)
{
    (void)state;
    rig.config.run_timeout_ns = 300 * NS_PER_MS;
    submit("H", BULK);
    run_until(rig.unanswered == 0);
    rig.config.run_timeout_ns = 60 * NS_PER_S;
    submit("ab", BULK);
    assert_outcome("ab", "H", CAUSE_MODEL_FAILED, "took over 300ms (run_timeout)");
}

static struct batch *submit_timed(const char *requests, bool movable)
{
    struct batch *batch = batch_of(requests, BULK);
    batch->expected_ns = NS_PER_MS;
    batch->movable = movable;
    supervisor_submit(rig.supervisor, batch);
    return batch;
}

static void an_overrun_hands_back_what_can_move_and_keeps_the_rest(void **state)
{
    (void)state;
    struct batch *running = submit_timed("W", true);
    const struct batch *waiting = submit_timed("x", true);
    submit_timed("b", false);
    submit_timed("y", true);
    run_until(supervisor_is_overrunning(rig.supervisor));
    assert_false(waiting->left_unbegun); /* or it would come back again and again */
    submit_timed("z", true);
    assert_string_equal(rig.refused.requests, "Wxyz");
    running->slot->payload[0] = 'a';
    assert_outcome("b", "Wxyz", CAUSE_UNAVAILABLE, "overruns");
    assert_false(supervisor_is_overrunning(rig.supervisor));
}

static struct batch *submit_moved(const char *requests)
{
    struct batch *batch = batch_of(requests, BULK);
    batch->expected_ns = NS_PER_MS;
    batch->movable_unbegun = true;
    supervisor_submit(rig.supervisor, batch);
    return batch;
}

static void a_batch_that_has_moved_before_moves_again_only_while_it_waits(void **state)
{
    (void)state;
    struct batch *running = submit_moved("W");
    const struct batch *waiting = submit_moved("x");
    run_until(supervisor_is_overrunning(rig.supervisor));
    assert_true(waiting->left_unbegun && !running->left_unbegun);
    submit_moved("y");
    running->slot->payload[0] = 'a';
    assert_outcome("a", "xy", CAUSE_UNAVAILABLE, "overruns");
}

static void a_slow_run_that_cannot_move_is_answered(void **state)
{
    (void)state;
    struct batch *running = submit_timed("W", false);
    submit_timed("b", false);
    run_until(supervisor_is_overrunning(rig.supervisor));
    running->slot->payload[0] = 'a';
    assert_outcome("ab", "", CAUSE_OK, "");
    assert_false(supervisor_is_overrunning(rig.supervisor));
}

static void a_hung_run_is_ended_once_its_deadlines_have_passed(void **state)
{
    (void)state;
    struct batch *hung = submit_timed("aH", false);
    hung->last_deadline_ns = hung->arrival_ns;
    submit_timed("b", false);
    assert_outcome("b", "aH", CAUSE_DEADLINE, "hung for");
    assert_false(supervisor_is_overrunning(rig.supervisor));
}

static void a_lone_request_past_its_deadline_is_not_run(void **state)
{
    (void)state;
    struct batch *late[] = {batch_of("a", BULK), batch_of("bc", BULK)};
    for (size_t i = 0; i < ARRAY_LENGTH(late); i++) {
        late[i]->deadline_ns = late[i]->arrival_ns - 1;
        supervisor_submit(rig.supervisor, late[i]);
    }
    assert_outcome("bc", "a", CAUSE_DEADLINE, "in the backend's queue");
}

static void a_batch_whose_deadlines_have_all_passed_is_not_run(void **state)
{
    (void)state;
    struct batch *late = batch_of("ab", BULK);
    late->deadline_ns = late->last_deadline_ns = late->arrival_ns - 1;
    supervisor_submit(rig.supervisor, late);
    submit("c", BULK);
    assert_outcome("c", "ab", CAUSE_DEADLINE, "in the backend's queue");
}

static void the_runs_of_a_gateway_that_has_gone_are_dropped(void **state)
{
    (void)state;
    static struct origin leaving;
    struct batch *running = submit("W", BULK);
    submit("x", BULK)->origin = &leaving;
    submit("b", BULK);
    submit("y", BULK)->origin = &leaving;
    leaving.gone = true;
    supervisor_purge(rig.supervisor);
    running->slot->payload[0] = 'a';
    assert_outcome("ab", "xy", CAUSE_CANCELLED, "the gateway has gone");
}

static void an_executor_that_cannot_start_is_withdrawn_until_it_can(void **state)
{
    (void)state;
    setenv(NO_DEVICE_VARIABLE, "1", 1);
    submit("C", BULK);
    submit("x", BULK);
    run_until(supervisor_is_withdrawn(rig.supervisor));
    submit("y", BULK);
    unsetenv(NO_DEVICE_VARIABLE);
    run_until(!supervisor_is_withdrawn(rig.supervisor));
    submit("a", BULK);
    assert_outcome("a", "Cxy", CAUSE_UNAVAILABLE, "cannot be kept running");
}

static void closing_answers_all_that_it_holds(void **state)
{
    (void)state;
    submit("H", BULK);
    submit("a", BULK);
    submit("b", BULK);
    stop();
    assert_int_equal(strlen(rig.refused.requests), 3);
    assert_int_equal(rig.refused.cause, CAUSE_UNAVAILABLE);
}

static void models_that_fail_or_crash_as_they_load_harm_no_other(void **state)
{
    (void)state;
    start((const char *const[]){MODEL_FAILS, MODEL_CRASHES, "m", NULL});
    assert_string_equal(rig.catalog.models[0]->load_error, "an unknown operator");
    assert_contains(rig.catalog.models[1]->load_error, "the executor died of signal");
    submit("ab", BULK);
    assert_outcome("ab", "", CAUSE_OK, "");
}

static void a_model_that_crashes_in_warm_up_serves_unbatched(void **state)
{
    (void)state;
    start((const char *const[]){MODEL_CRASHES_IN_WARMUP, NULL});
    assert_int_equal(rig.catalog.models[0]->max_batch, 1);
    submit("a", BULK);
    assert_outcome("a", "", CAUSE_OK, "");
}

/* A model that comes while the supervisor runs. */
static struct model *add_model(const char *name)
{
    for (size_t i = 0; i < rig.catalog.model_count; i++)
        rig.catalog.models[i]->standing = MODEL_OFFERED;
    struct latency_profile *profile = &rig.profiles[rig.catalog.model_count];
    snprintf(profile->name, NAME_SIZE, "%s", name);
    struct model *model = catalog_add(&rig.catalog, name, 1, SLOT_BYTES);
    model->placements[0] = (struct placement){.wanted = true, .profile = profile};
    supervisor_load_new(rig.supervisor);
    run_until(!supervisor_is_loading(rig.supervisor));
    return model;
}

static void a_model_loads_beside_a_run_and_its_batches_wait_their_turn(void **state)
{
    (void)state;
    struct batch *running = submit("W", BULK);
    submit("c", BULK);
    add_model("later");
    submit("b", URGENT);
    running->slot->payload[0] = 'a';
    assert_outcome("abc", "", CAUSE_OK, "");
}

static void a_further_process_that_cannot_start_costs_only_its_models(void **state)
{
    (void)state;
    setenv(NO_DEVICE_VARIABLE, "1", 1);
    struct model *model = add_model("later");
    unsetenv(NO_DEVICE_VARIABLE);
    assert_contains(model->load_error, "a further process of executor 0 failed: no device");
    assert_false(supervisor_is_withdrawn(rig.supervisor));
    assert_true(model_is_served(rig.catalog.models[0], 1));
}

#define test_on_rig(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(int argc, char **argv)
{
    if (child_is_asked_for(argc, argv))
        return child_main((const struct executor_type *const[]){&EXECUTOR_TYPE_SCRIPTED});
    const struct CMUnitTest tests[] = {
        test_on_rig(an_urgent_batch_overtakes_one_that_the_child_has_not_started),
        test_on_rig(requests_that_fail_do_so_alone),
        test_on_rig(a_request_that_crashes_spares_its_batch_and_the_next),
        test_on_rig(a_request_that_always_gets_its_process_killed_is_given_up),
        test_on_rig(a_run_that_hangs_is_ended),
        test_on_rig(an_overrun_hands_back_what_can_move_and_keeps_the_rest),
        test_on_rig(a_batch_that_has_moved_before_moves_again_only_while_it_waits),
        test_on_rig(a_slow_run_that_cannot_move_is_answered),
        test_on_rig(a_hung_run_is_ended_once_its_deadlines_have_passed),
        test_on_rig(a_lone_request_past_its_deadline_is_not_run),
        test_on_rig(a_batch_whose_deadlines_have_all_passed_is_not_run),
        test_on_rig(the_runs_of_a_gateway_that_has_gone_are_dropped),
        test_on_rig(an_executor_that_cannot_start_is_withdrawn_until_it_can),
        test_on_rig(a_model_loads_beside_a_run_and_its_batches_wait_their_turn),
        test_on_rig(a_further_process_that_cannot_start_costs_only_its_models),
        test_on_rig(closing_answers_all_that_it_holds),
        cmocka_unit_test_teardown(models_that_fail_or_crash_as_they_load_harm_no_other, teardown),
        cmocka_unit_test_teardown(a_model_that_crashes_in_warm_up_serves_unbatched, teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
