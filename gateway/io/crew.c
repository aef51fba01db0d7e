/* Starts and stops the threads, each with a loop and a station. */
#include "gateway/io/crew.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/ebb.h"
#include "common/memory.h"
#include "common/processors.h"
#include "common/spares.h"
#include "common/thread.h"
#include "gateway/io/direct.h"
#include "gateway/io/relay.h"

#define MOST_THREADS 16 /* each takes five of the descriptors that connections leave */
/* Beyond this the main loop is the limit, unless handshakes or large bodies are most of the work.
 */
#define MOST_AUTO_THREADS 4

struct worker {
    struct station station;
    struct post post;
    uv_loop_t loop;
    struct ebb ebb;
    pthread_t thread;
    struct letter stop;
    struct worker *next;
};

struct crew {
    struct post post; /* only with workers */
    struct turns *turns;
    struct worker *workers;
    bool has_post;
    pthread_rwlock_t trust_lock;
};

/* Half of the processors, so that the main loop and the kernel's network stack have the rest. */
static unsigned auto_size(void)
{
    return MAX(1, MIN(processors_count(2 * MOST_AUTO_THREADS) / 2, MOST_AUTO_THREADS));
}

unsigned crew_size_read(struct config_node node)
{
    const char *text = config_text(node, "auto");
    if (strcasecmp(text, "auto") == 0)
        return auto_size();
    if (!strpbrk(text, "0123456789"))
        config_fail(node, "expected auto, or a number from 1 to %d; got \"%s\"", MOST_THREADS,
                    text);
    return (unsigned)config_integer(node, 1, MOST_THREADS, 1);
}

/* A worker's own thread ------------------------------------------------------------------------ */

static void close_handles(struct station *station)
{
    struct worker *worker = CONTAINER_OF(station, struct worker, station);
    ebb_fini(&worker->ebb);
    turns_fini(&station->far.turns);
    post_close(&worker->post);
}

static void on_stop(struct letter *letter)
{
    struct station *station = &CONTAINER_OF(letter, struct worker, stop)->station;
    station->far.on_empty = close_handles;
    if (station->far.relay_count == 0)
        close_handles(station);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    spares_release();
    return NULL;
}

/* The main loop's side ------------------------------------------------------------------------- */

/* Its loop is ready. */
static enum status start_worker(struct crew *crew, struct worker *worker, struct error *error)
{
    struct station *station = &worker->station;
    enum status status = post_init(&worker->post, &worker->loop, error);
    if (status != STATUS_OK)
        return status;
    ebb_init(&worker->ebb, &worker->loop, NULL);
    turns_init(&station->far.turns, &worker->loop);
    route_init(&station->far.route, &worker->post, &crew->post);
    station->far.trust_lock = &crew->trust_lock;
    int code = thread_start(&worker->thread, "offramp-io", work, worker);
    if (code == 0) {
        route_init(&station->near.route, &crew->post, &worker->post);
        return STATUS_OK;
    }
    close_handles(station);
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    post_fini(&worker->post);
    return error_set(error, STATUS_FAILED, "cannot start an I/O thread: %s; lower `threads`",
                     strerror(code));
}

static enum status add_worker(struct crew *crew, struct error *error)
{
    struct worker *worker = must_calloc(1, sizeof *worker);
    int code = uv_loop_init(&worker->loop);
    if (code != 0) {
        free(worker);
        return error_set(error, STATUS_FAILED, "cannot make an I/O thread's loop: %s",
                         uv_strerror(code));
    }
    enum status status = start_worker(crew, worker, error);
    if (status != STATUS_OK) {
        uv_loop_close(&worker->loop);
        free(worker);
        return status;
    }
    worker->next = crew->workers;
    crew->workers = worker;
    return STATUS_OK;
}

/* In a storm some thread always reads, and a reload must not wait for the storm's end. */
static void init_trust_lock(pthread_rwlock_t *lock)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

struct crew *crew_new(struct turns *turns)
{
    struct crew *crew = must_calloc(1, sizeof *crew);
    crew->turns = turns;
    init_trust_lock(&crew->trust_lock);
    return crew;
}

enum status crew_start(struct crew *crew, unsigned size, struct error *error)
{
    if (size == 1)
        return STATUS_OK;
    enum status status = post_init(&crew->post, crew->turns->worker.loop, error);
    crew->has_post = status == STATUS_OK;
    for (unsigned i = 0; i < size && status == STATUS_OK; i++)
        status = add_worker(crew, error);
    return status;
}

void crew_close(struct crew *crew)
{
    for (struct worker *worker = crew->workers; worker; worker = worker->next) {
        worker->stop.open = on_stop;
        route_send(&worker->station.near.route, &worker->stop);
    }
    if (crew->has_post)
        post_close(&crew->post);
}

void crew_free(struct crew *crew)
{
    for (const struct worker *worker = crew->workers; worker; worker = worker->next)
        pthread_join(worker->thread, NULL);
    if (crew->has_post)
        post_fini(&crew->post);
    for (struct worker *worker = crew->workers, *next; worker; worker = next) {
        next = worker->next;
        post_fini(&worker->post);
        uv_loop_close(&worker->loop);
        free(worker);
    }
    pthread_rwlock_destroy(&crew->trust_lock);
    free(crew);
}

struct line *crew_open_line(struct crew *crew, const struct line_options *options)
{
    struct worker *chosen = crew->workers;
    if (!chosen)
        return direct_open(crew->turns, NULL, options);
    for (struct worker *worker = chosen->next; worker; worker = worker->next)
        if (worker->station.near.relay_count < chosen->station.near.relay_count)
            chosen = worker;
    return relay_open(&chosen->station, options);
}

void crew_hold_handshakes(struct crew *crew)
{
    pthread_rwlock_wrlock(&crew->trust_lock);
}

void crew_release_handshakes(struct crew *crew)
{
    pthread_rwlock_unlock(&crew->trust_lock);
}
