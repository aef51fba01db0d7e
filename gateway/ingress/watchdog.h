/* Finds the device that has stopped sending what it owes, has stopped reading, or is gone. One that
 * is only slow or idle is left alone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <uv.h>

#include "gateway/ingress/wheel.h"
#include "gateway/io/line.h"

/* However many are due, one pass of the loop looks at no more than these. */
#define WATCHDOG_LOOKS_A_PASS 32

enum stall {
    STALL_NONE,
    STALL_INPUT,
    STALL_OUTPUT,
    STALL_ALARM, /* the time that the owner named has come */
};

/* The owner answers with watchdog_await or watchdog_close. */
typedef void watchdog_look_fn(void *owner, enum stall stall);

/* Those of one loop. The fields are its own. */
struct watchdogs {
    struct wheel wheel;
    uv_timer_t timer;
    uint64_t timer_ms; /* for when it is started, or WHEEL_NEVER */
    uv_idle_t worker;  /* while some are due, or closed */
    struct watchdog *closed;
};

/* Lives in its owner's memory. The fields are its own. */
struct watchdog {
    struct wheel_timer timer;
    struct watchdogs *all;
    struct watchdog *next_closed;
    watchdog_look_fn *on_look;
    void *owner;
    void (*release)(void *owner);
    struct line *line; /* NULL until watchdog_watch */
    bool awaits_input, awaits_output;
    uint8_t alarm_put_offs;
    uint64_t timeout_ms, alarm_ms;
    uint64_t input_ms, output_ms; /* when each last moved */
    uint64_t probing_end_ms;      /* 0 unless it is probing */
    size_t unsent_bytes;          /* in the socket, at the last look */
};

void watchdogs_init(struct watchdogs *all, uv_loop_t *loop);
/* Each must have been closed. The memory is in use until the loop has ended. */
void watchdogs_fini(struct watchdogs *all);

/* The first look comes after `first_look_ns`, unless a timeout has been set by then. */
void watchdog_init(struct watchdog *watchdog, struct watchdogs *all, int64_t first_look_ns,
                   watchdog_look_fn *on_look, void *owner);
/* Before any of the calls below but watchdog_close. The line is borrowed until that. */
void watchdog_watch(struct watchdog *watchdog, struct line *line);
void watchdog_set_timeout(struct watchdog *watchdog, int64_t timeout_ns);
/* The loop passes the owner to `release`, once the watchdog's memory may go. */
void watchdog_close(struct watchdog *watchdog, void (*release)(void *owner));

/* Says which ways must move, and when to look in any case, or TIME_NEVER. While output is awaited,
 * it looks several times a second. */
void watchdog_await(struct watchdog *watchdog, bool input, bool output, int64_t alarm_ns);
void watchdog_note_input(struct watchdog *watchdog);
void watchdog_note_output(struct watchdog *watchdog);
/* Nothing has moved either way for as long as the timeout. */
bool watchdog_is_dormant(const struct watchdog *watchdog);

/* Has TCP ask for a while whether the device is still there. If it is not, the socket fails. */
void watchdog_probe(struct watchdog *watchdog);
