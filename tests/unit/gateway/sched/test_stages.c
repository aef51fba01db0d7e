/* Models whose requests pass through stages before and after their run. */
#include "tests/unit/gateway/sched/figures.h"
#include "tests/unit/gateway/sched/models.h"

#define THREADS 4

static struct world *site(void **state, double deadline_ms)
{
    struct world *world =
        world_new(state, (struct world_options){.slices = {{1, ms(deadline_ms)}}, .gpu_count = 1});
    world->jitter = 0.02;
    return world;
}

static struct model *staged(struct world *world, double prepare_ms, double finish_ms)
{
    struct model *model = model_add(world, DETECT);
    model->stages = (struct sched_stages){THREADS, prepare_ms > 0, ms(prepare_ms), ms(finish_ms)};
    sched_model_set_stages(model->sched, model->stages);
    return model;
}

static struct fleet *settle(struct world *world, struct model *model, double rate)
{
    struct fleet *fleet =
        fleet_add(world, (struct fleet){.model = model, .device_count = 200, .rate = rate});
    world_run(world, 2);
    world_run(world, 4);
    return fleet;
}

static void stages_of_half_a_run_leave_no_gap(void **state)
{
    struct world *world = site(state, 400);
    struct fleet *fleet = settle(world, staged(world, 2, 1), 2000);
    assert_at_least(gpu_share(fleet), 0.97);
    assert_at_least(goodput(fleet), 880);
    assert_at_most(late(fleet), 0.002);
}

static void a_batch_that_gathers_leaves_time_for_its_stages(void **state)
{
    struct world *world = site(state, 100);
    struct fleet *fleet = settle(world, staged(world, 3, 3), 550);
    assert_at_least(on_time(fleet), 0.995);
    assert_at_least(mean_batch(fleet), 2);
}

static void stages_slower_than_their_gpu_are_filled_and_make_nothing_late(void **state)
{
    struct world *world = site(state, 400);
    struct fleet *fleet = settle(world, staged(world, 10, 0), 1000);
    assert_at_least(goodput(fleet), 0.85 * THREADS * 100);
    assert_at_most(late(fleet), 0.005);
}

static void stages_slower_than_in_warm_up_are_learned(void **state)
{
    struct world *world = site(state, 80);
    struct model *model = staged(world, 1, 0.1);
    model->stages.prepare_ns = ms(10);
    model->stages.finish_ns = ms(3);
    assert_at_least(on_time(settle(world, model, 80)), 0.995);
}

static void a_deadline_too_short_for_the_stages_is_refused_on_the_header(void **state)
{
    struct world *world = site(state, 20);
    struct fleet *fleet = settle(world, staged(world, 10, 8), 20);
    assert_at_least(share_of_requests(fleet, fleet->tally.refused[SCHED_TOO_SHORT]), 1);
}

static void an_estimate_that_refuses_everything_is_forgotten(void **state)
{
    struct world *world = site(state, 30);
    struct model *model = staged(world, 1, 0);
    model->stages.prepare_ns = ms(200);
    struct fleet *fleet = settle(world, model, 50);
    model->stages.prepare_ns = ms(1);
    world_run(world, 2);
    world_run(world, 2);
    assert_at_least(on_time(fleet), 0.99);
}

static void executors_that_hang_do_not_hide_the_others(void **state)
{
    struct world *world =
        world_new(state, (struct world_options){.slices = {{1, ms(100)}}, .gpu_count = 8});
    struct fleet *fleet = settle(world, staged(world, 2, 0), 1200);
    for (size_t i = 0; i < 4; i++)
        world->gpus[i].stall_ns = 10 * NS_PER_S;
    world_run(world, 1);
    world_run(world, 4);
    assert_at_least(goodput(fleet), 0.95 * 1200);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        WORLD_TEST(stages_of_half_a_run_leave_no_gap),
        WORLD_TEST(a_batch_that_gathers_leaves_time_for_its_stages),
        WORLD_TEST(stages_slower_than_their_gpu_are_filled_and_make_nothing_late),
        WORLD_TEST(stages_slower_than_in_warm_up_are_learned),
        WORLD_TEST(a_deadline_too_short_for_the_stages_is_refused_on_the_header),
        WORLD_TEST(an_estimate_that_refuses_everything_is_forgotten),
        WORLD_TEST(executors_that_hang_do_not_hide_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
