/* Turns a chosen queue into a batch on an executor, and learns from the batch when it ends. */
#pragma once

#include "gateway/sched/backlog.h"
#include "gateway/sched/protection.h"

struct launcher {
    struct backlog *backlog;
    struct executors *executors;
    struct protection protection;
    bool has_warning;
    struct sched_action warning;
};

/* Whether the executor only looks free, while its stages have this queue's like in hand. Ask before
 * launching. `wake_ns` is lowered to when they might have room. */
bool launch_must_await_stages(const struct backlog *backlog, const struct queue *queue,
                              const struct sched_executor *executor, int64_t *wake_ns,
                              int64_t now_ns);

/* NULL if this executor should take nothing from the queue now; `wake_ns` is then lowered to when
 * it might. Either way it may refuse some requests, and it brings the queue's times up to date. */
struct flight *launch_batch(struct launcher *launcher, struct queue *queue,
                            struct sched_executor *executor, int64_t *wake_ns, int64_t now_ns);

void launch_end(struct launcher *launcher, struct flight *flight,
                const struct sched_measurement *measured, int64_t now_ns);
