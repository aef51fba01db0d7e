/* The clocks by which idle memory is given back. */
#include "common/ebb.h"

#include <malloc.h>
#include <unistd.h>

#include "common/spares.h"
#include "common/thread.h"

#define TICK_MS 1000
#define SPARES_PERIOD_TICKS 15
#define TRIM_PERIOD_S 15

static void on_tick(uv_timer_t *timer)
{
    struct ebb *ebb = timer->data;
    if (ebb->pool)
        pool_shed_idle(ebb->pool);
    if (++ebb->ticks % SPARES_PERIOD_TICKS == 0)
        spares_shed_idle();
}

void ebb_init(struct ebb *ebb, uv_loop_t *loop, struct pool *pool)
{
    *ebb = (struct ebb){.pool = pool};
    uv_timer_init(loop, &ebb->timer);
    ebb->timer.data = ebb;
    uv_timer_start(&ebb->timer, on_tick, TICK_MS, TICK_MS);
    uv_unref((uv_handle_t *)&ebb->timer);
}

void ebb_fini(struct ebb *ebb)
{
    uv_close((uv_handle_t *)&ebb->timer, NULL);
}

/* A trim after a surge takes milliseconds, so no loop does it. */
static void *trim_for_ever(void *unused)
{
    for (;;) {
        sleep(TRIM_PERIOD_S);
        malloc_trim(0);
    }
    return unused;
}

void ebb_trim_heap(void)
{
    pthread_t thread;
    if (thread_start(&thread, "offramp-trim", trim_for_ever, NULL) == 0)
        pthread_detach(thread);
}
