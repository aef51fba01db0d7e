/* Asks what the cache wants to know, and logs how the service fares. */
#include "gateway/binding/binder.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "gateway/binding/client.h"

struct binder {
    uv_timer_t timer;
    const struct binding_config *config;
    struct binding_cache *cache;
    struct binding_client *client; /* NULL unless the config is enabled */
};

static void on_timer(uv_timer_t *timer);

/* The service is not to blame, so it stays up or down as it was. */
static void give_up(struct binder *binder, struct binding_entry *entry,
                    const struct ip_address *address, int64_t now_ns)
{
    log_peer_fault("cannot ask the binding service where %s is: the gateway is out of memory",
                   ip_address_text(address).text);
    enum lookup_outcome outcome =
        binding_cache_is_down(binder->cache) ? LOOKUP_FAILED : LOOKUP_BAD_REPLY;
    binding_cache_answer(binder->cache, entry, outcome, (struct snssai){0}, now_ns);
}

static void ask_on(struct binder *binder)
{
    if (!binder->client)
        return;
    int64_t now_ns = clock_now_ns();
    struct ip_address address;
    for (struct binding_entry *entry;
         (entry = binding_cache_take_question(binder->cache, now_ns, &address));)
        if (!binding_client_ask(binder->client, &address, entry))
            give_up(binder, entry, &address, now_ns);
    int64_t wake_ns = binding_cache_wake_ns(binder->cache);
    if (wake_ns != TIME_NEVER)
        uv_timer_start(&binder->timer, on_timer,
                       (uint64_t)(MAX(wake_ns - now_ns, 0) / NS_PER_MS) + 1, 0);
}

static void on_timer(uv_timer_t *timer)
{
    struct binder *binder = timer->data;
    binding_cache_advance(binder->cache, clock_now_ns());
    ask_on(binder);
}

static void on_reply(void *owner, void *ticket, const struct ip_address *address,
                     const struct binding_reply *reply)
{
    struct binder *binder = owner;
    const struct endpoint *server = &binder->config->server;
    bool was_down = binding_cache_is_down(binder->cache);
    if (reply->outcome == LOOKUP_FAILED && !was_down)
        log_warning("the binding service at %s is down: %s; binding.stale and binding.when_down "
                    "apply until it is back",
                    endpoint_text(server).text, reply->fault.text);
    else if (reply->outcome != LOOKUP_FAILED && was_down)
        log_info("the binding service at %s is back", endpoint_text(server).text);
    if (reply->outcome == LOOKUP_BAD_REPLY)
        log_peer_fault("the binding service at %s cannot say where %s is: %s",
                       endpoint_text(server).text, ip_address_text(address).text,
                       reply->fault.text);
    binding_cache_answer(binder->cache, ticket, reply->outcome, reply->snssai, clock_now_ns());
    ask_on(binder);
}

static void close_client(struct binder *binder)
{
    if (binder->client)
        binding_client_close(binder->client);
    binder->client = NULL;
    uv_timer_stop(&binder->timer);
    binding_cache_start_over(binder->cache);
}

struct binder *binder_new(uv_loop_t *loop, const struct binding_config *config)
{
    struct binder *binder = must_calloc(1, sizeof *binder);
    binder->config = config;
    binder->cache = binding_cache_new(config);
    uv_timer_init(loop, &binder->timer);
    binder->timer.data = binder;
    return binder;
}

void binder_reload(struct binder *binder)
{
    if (uv_is_closing((uv_handle_t *)&binder->timer))
        return;
    close_client(binder);
    if (binder->config->enabled)
        binder->client = binding_client_new(binder->timer.loop, binder->config, on_reply, binder);
    binding_cache_advance(binder->cache, clock_now_ns());
    ask_on(binder);
}

void binder_close(struct binder *binder)
{
    close_client(binder);
    uv_close((uv_handle_t *)&binder->timer, NULL);
}

void binder_free(struct binder *binder)
{
    binding_cache_free(binder->cache);
    free(binder);
}

void binder_follow(struct binder *binder, struct binding_watch *watch,
                   const struct ip_address *address)
{
    if (!binding_config_covers(binder->config, address)) {
        binder_leave(binder, watch);
        watch->binding = binding_config_uncovered(binder->config);
    } else if (!watch->entry) {
        if (binding_watch_begin(binder->cache, watch, address, clock_now_ns()))
            ask_on(binder);
        else
            watch->binding = (struct binding){.kind = BINDING_UNKNOWN};
    }
}

void binder_claim(struct binder *binder, struct binding_watch *watch,
                  const struct ip_address *address, const char *device)
{
    binder_follow(binder, watch, address);
    if (!watch->entry || watch->settled || watch->waits)
        return;
    binding_watch_claim(binder->cache, watch, device, clock_now_ns());
    ask_on(binder);
}

void binder_leave(struct binder *binder, struct binding_watch *watch)
{
    binding_watch_end(binder->cache, watch);
}
