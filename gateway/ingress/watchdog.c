/* Each has one timer, which is never moved later: it finds out whether there was progress when it
 * fires. */
#include "gateway/ingress/watchdog.h"

#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"
#include "gateway/io/socket.h"

/* A socket turns writable only once a third of its buffer, up to megabytes, has gone. So a slow
 * reader's progress has to be looked for. */
#define OUTPUT_LOOK_MS 200
/* Of a millisecond each. Another thread may be slow to bring input that is waiting. */
#define MOST_PUT_OFFS 250
#define NEVER WHEEL_NEVER

static void on_work(uv_idle_t *worker);

static uint64_t milliseconds(int64_t ns)
{
    return (uint64_t)(ns / NS_PER_MS) + (ns % NS_PER_MS > 0);
}

static uint64_t now_ms(const struct watchdog *watchdog)
{
    return uv_now(watchdog->all->timer.loop);
}

static void on_timer(uv_timer_t *timer)
{
    struct watchdogs *all = timer->data;
    all->timer_ms = NEVER;
    uv_idle_start(&all->worker, on_work);
}

static void wake_by(struct watchdogs *all, uint64_t when_ms)
{
    if (when_ms >= all->timer_ms)
        return;
    all->timer_ms = when_ms;
    uint64_t loop_ms = uv_now(all->timer.loop);
    uv_timer_start(&all->timer, on_timer, MAX(when_ms, loop_ms) - loop_ms, 0);
}

static void look_by(struct watchdog *watchdog, uint64_t when_ms)
{
    if (wheel_timer_is_set(&watchdog->timer) && watchdog->timer.when_ms <= when_ms)
        return;
    wheel_set(&watchdog->all->wheel, &watchdog->timer, when_ms);
    wake_by(watchdog->all, when_ms);
}

static void arm(struct watchdog *watchdog)
{
    uint64_t when_ms = watchdog->probing_end_ms > 0 ? watchdog->probing_end_ms : NEVER;
    if (watchdog->awaits_input)
        when_ms = MIN(when_ms, watchdog->input_ms + watchdog->timeout_ms);
    if (watchdog->awaits_output)
        when_ms = MIN(when_ms, now_ms(watchdog) + OUTPUT_LOOK_MS);
    /* Never within this pass over the timers, so that input gets a turn first. */
    when_ms = MIN(when_ms, MAX(watchdog->alarm_ms, now_ms(watchdog) + 1));
    if (when_ms != NEVER)
        look_by(watchdog, when_ms);
}

static bool output_has_stalled(struct watchdog *watchdog)
{
    size_t unsent_bytes = line_unsent_bytes(watchdog->line);
    if (unsent_bytes != watchdog->unsent_bytes)
        watchdog_note_output(watchdog);
    watchdog->unsent_bytes = unsent_bytes;
    return now_ms(watchdog) - watchdog->output_ms >= watchdog->timeout_ms;
}

static bool input_has_stalled(struct watchdog *watchdog)
{
    if (now_ms(watchdog) - watchdog->input_ms < watchdog->timeout_ms)
        return false;
    if (line_unread_bytes(watchdog->line) > 0) {
        watchdog_note_input(watchdog); /* it was the gateway that stood still */
        return false;
    }
    uint64_t last_ms = MIN(milliseconds(line_last_input_ns(watchdog->line)), now_ms(watchdog));
    watchdog->input_ms = MAX(watchdog->input_ms, last_ms);
    return now_ms(watchdog) - watchdog->input_ms >= watchdog->timeout_ms;
}

/* The second part is for what another thread has just taken from the socket. */
static bool input_waits(const struct watchdog *watchdog)
{
    return line_unread_bytes(watchdog->line) > 0 ||
           (uint64_t)(line_last_input_ns(watchdog->line) / NS_PER_MS) > watchdog->input_ms;
}

/* Input that is waiting gets one turn first: it may have been the gateway that stood still. */
static bool alarm_rings(struct watchdog *watchdog)
{
    if (now_ms(watchdog) < watchdog->alarm_ms)
        return false;
    bool rings = watchdog->alarm_put_offs == MOST_PUT_OFFS || !input_waits(watchdog);
    watchdog->alarm_put_offs = rings ? 0 : watchdog->alarm_put_offs + 1;
    return rings;
}

static void look(struct watchdog *watchdog)
{
    if (watchdog->probing_end_ms > 0 && watchdog->probing_end_ms <= now_ms(watchdog)) {
        watchdog->probing_end_ms = 0;
        socket_set_probing(watchdog->line->socket, false);
    }
    enum stall stall = STALL_NONE;
    if (watchdog->awaits_output && output_has_stalled(watchdog))
        stall = STALL_OUTPUT;
    else if (watchdog->awaits_input && input_has_stalled(watchdog))
        stall = STALL_INPUT;
    else if (alarm_rings(watchdog))
        stall = STALL_ALARM;
    watchdog->on_look(watchdog->owner, stall);
}

static void release_closed(struct watchdogs *all)
{
    while (all->closed) {
        const struct watchdog *watchdog = all->closed;
        all->closed = watchdog->next_closed;
        watchdog->release(watchdog->owner);
    }
}

static void on_work(uv_idle_t *worker)
{
    struct watchdogs *all = worker->data;
    uint64_t loop_ms = uv_now(worker->loop);
    for (int i = 0; i < WATCHDOG_LOOKS_A_PASS && wheel_next_ms(&all->wheel) <= loop_ms; i++) {
        struct wheel_timer *timer = wheel_take(&all->wheel, loop_ms);
        if (timer)
            look(CONTAINER_OF(timer, struct watchdog, timer));
    }
    release_closed(all);
    uint64_t next_ms = wheel_next_ms(&all->wheel);
    if (next_ms <= loop_ms || uv_is_closing((uv_handle_t *)worker))
        return;
    uv_idle_stop(worker);
    wake_by(all, next_ms);
}

void watchdogs_init(struct watchdogs *all, uv_loop_t *loop)
{
    *all = (struct watchdogs){.timer_ms = NEVER};
    uv_timer_init(loop, &all->timer);
    uv_idle_init(loop, &all->worker);
    all->timer.data = all->worker.data = all;
}

static void on_worker_closed(uv_handle_t *worker)
{
    release_closed(worker->data);
}

void watchdogs_fini(struct watchdogs *all)
{
    uv_close((uv_handle_t *)&all->timer, NULL);
    uv_close((uv_handle_t *)&all->worker, on_worker_closed);
}

void watchdog_init(struct watchdog *watchdog, struct watchdogs *all, int64_t first_look_ns,
                   watchdog_look_fn *on_look, void *owner)
{
    *watchdog =
        (struct watchdog){.all = all, .on_look = on_look, .owner = owner, .alarm_ms = NEVER};
    look_by(watchdog, now_ms(watchdog) + milliseconds(first_look_ns));
}

void watchdog_watch(struct watchdog *watchdog, struct line *line)
{
    watchdog->line = line;
}

void watchdog_set_timeout(struct watchdog *watchdog, int64_t timeout_ns)
{
    watchdog->timeout_ms = milliseconds(timeout_ns);
    watchdog->input_ms = watchdog->output_ms = now_ms(watchdog);
    wheel_cancel(&watchdog->all->wheel, &watchdog->timer);
}

void watchdog_close(struct watchdog *watchdog, void (*release)(void *owner))
{
    watchdog->release = release;
    wheel_cancel(&watchdog->all->wheel, &watchdog->timer);
    LL_PREPEND2(watchdog->all->closed, watchdog, next_closed);
    uv_idle_start(&watchdog->all->worker, on_work);
}

void watchdog_await(struct watchdog *watchdog, bool input, bool output, int64_t alarm_ns)
{
    watchdog->alarm_ms = alarm_ns == TIME_NEVER ? NEVER : milliseconds(alarm_ns);
    if (input && !watchdog->awaits_input)
        watchdog_note_input(watchdog);
    if (output && !watchdog->awaits_output)
        watchdog_note_output(watchdog);
    watchdog->awaits_input = input;
    watchdog->awaits_output = output;
    arm(watchdog);
}

void watchdog_note_input(struct watchdog *watchdog)
{
    watchdog->input_ms = now_ms(watchdog);
    if (watchdog->alarm_put_offs > 0)
        watchdog->alarm_put_offs = MOST_PUT_OFFS;
}

void watchdog_note_output(struct watchdog *watchdog)
{
    watchdog->output_ms = now_ms(watchdog);
}

bool watchdog_is_dormant(const struct watchdog *watchdog)
{
    return now_ms(watchdog) - MAX(watchdog->input_ms, watchdog->output_ms) >= watchdog->timeout_ms;
}

void watchdog_probe(struct watchdog *watchdog)
{
    if (watchdog->probing_end_ms > 0)
        return;
    watchdog->probing_end_ms = now_ms(watchdog) + SOCKET_PROBING_MS;
    socket_set_probing(watchdog->line->socket, true);
    arm(watchdog);
}
