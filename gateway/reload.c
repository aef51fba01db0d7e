/* Swaps a new config in, and tells those who must act on it. */
#include "gateway/reload.h"

#include <stdlib.h>
#include <time.h>

#include <openssl/crypto.h>

#include "common/bans.h"
#include "common/expiry.h"
#include "common/log.h"
#include "common/text.h"
#include "common/tls.h"
#include "common/units.h"
#include "gateway/counters.h"
#include "gateway/identity/handshake.h"
#include "gateway/slicing/slots.h"

struct reloader {
    struct gateway_config *config;
    struct config_file *started; /* what cannot change may point into it */
    struct config_file *current; /* NULL until the first reload */
    struct slice_slots slots;
    struct reload_record record;
};

/* What only a new process can change: beside the listeners, what sizes memory or was told to
 * devices. */
static void keep_fixed(struct gateway_config *fresh, const struct gateway_config *old)
{
    fresh->threads = old->threads;
    fresh->listeners = old->listeners;
    fresh->admin_address = old->admin_address;
    fresh->limits.header_bytes = old->limits.header_bytes;
    fresh->limits.request_bytes = old->limits.request_bytes;
    fresh->limits.result_bytes = old->limits.result_bytes;
    fresh->limits.in_flight = old->limits.in_flight;
    fresh->cluster.result_bytes = old->cluster.result_bytes;
    fresh->cluster.dns_refresh_ns = old->cluster.dns_refresh_ns;
}

/* By value, so that another spelling, or a default that is now written out, is no change. */
static void list_fixed_changes(struct reload_record *record, const struct gateway_config *fresh,
                               const struct gateway_config *old)
{
    const struct {
        const char *name;
        bool same;
    } keys[] = {
        {"threads", fresh->threads == old->threads},
        {"listen", listeners_same(&fresh->listeners, &old->listeners)},
        {"listen.admin", endpoint_same(&fresh->admin_address, &old->admin_address)},
        {"limits.header_bytes", fresh->limits.header_bytes == old->limits.header_bytes},
        {"limits.request_bytes", fresh->limits.request_bytes == old->limits.request_bytes},
        {"limits.result_bytes", fresh->limits.result_bytes == old->limits.result_bytes},
        {"limits.in_flight", fresh->limits.in_flight == old->limits.in_flight},
        {"link.dns_refresh", fresh->cluster.dns_refresh_ns == old->cluster.dns_refresh_ns},
    };
    record->needs_restart[0] = '\0';
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        if (!keys[i].same)
            text_list_add(record->needs_restart, sizeof record->needs_restart, keys[i].name);
}

/* A connection keeps the TLS context of its handshake alive, perhaps for years. So a context stays
 * in use while it can, and one that is replaced gives up its lists: devices are judged by the trust
 * in force. */
static void economise_context(struct gateway_config *fresh, struct gateway_config *old)
{
    if (handshake_same(&fresh->trust, &old->trust) && tls_certificates_same(fresh->tls, old->tls)) {
        SSL_CTX *kept = old->tls;
        bans_exchange(kept, fresh->tls);
        old->tls = fresh->tls;
        fresh->tls = kept;
    }
    bans_lift(old->tls);
}

/* Reading the config has done all that can fail. `fresh` is left with the old one. */
static void swap(struct reloader *reloader, struct gateway_config *fresh,
                 const struct slot_plan *plan)
{
    struct gateway_config *config = reloader->config, old = *config;
    keep_fixed(fresh, &old);
    economise_context(fresh, &old);
    fresh->slices = slice_slots_fill(&reloader->slots, &fresh->slices, plan);
    *config = *fresh;
    *fresh = old;
    OPENSSL_cleanse(&old, sizeof old);
    if (SSL_CTX_get_app_data(config->tls))
        SSL_CTX_set_app_data(config->tls, &config->trust);
}

static void apply(const struct gateway_config *config, const struct slot_plan *plan,
                  struct dispatch *dispatch, struct door *door)
{
    log_configure(&config->log);
    dispatch_reconfigure(dispatch, plan->renamed);
    door_reconfigure(door, config->tls);
    expiries_warn(config->tls);
}

static void report(const struct reloader *reloader, int64_t start_ns)
{
    const struct reload_record *record = &reloader->record;
    counter_add(record->ok ? COUNT_RELOADS_OK : COUNT_RELOADS_FAILED, 1);
    if (!record->ok) {
        log_error("reload failed, and nothing has changed: %s", record->error.text);
        return;
    }
    if (record->needs_restart[0])
        log_warning("changes under %s need a restart or SIGUSR2, and are not applied",
                    record->needs_restart);
    log_info("reloaded %s in %s", config_file_path(reloader->started),
             duration_text(clock_now_ns() - start_ns).text);
}

void reloader_run(struct reloader *reloader, struct dispatch *dispatch, struct door *door)
{
    int64_t start_ns = clock_now_ns();
    struct reload_record *record = &reloader->record;
    struct config_file *file = config_open(config_file_path(reloader->started));
    struct gateway_config fresh;
    gateway_config_read(file, &fresh);
    struct slot_plan plan;
    record->time_s = time(NULL);
    record->error.text[0] = '\0';
    record->ok = config_status(file, &record->error) == STATUS_OK &&
                 listeners_check_ties(&reloader->config->listeners, &fresh.slices,
                                      &record->error) == STATUS_OK &&
                 slice_slots_plan(&reloader->slots, &fresh.slices, dispatch_busy_slices(dispatch),
                                  &plan, &record->error) == STATUS_OK;
    if (record->ok) {
        list_fixed_changes(record, &fresh, reloader->config);
        crew_hold_handshakes(door_crew(door));
        swap(reloader, &fresh, &plan);
        crew_release_handshakes(door_crew(door));
        apply(reloader->config, &plan, dispatch, door);
        struct config_file *outdated = reloader->current;
        reloader->current = file;
        file = outdated;
    }
    gateway_config_fini(&fresh);
    if (file)
        config_close(file);
    report(reloader, start_ns);
}

struct reloader *reloader_new(struct config_file *started, struct gateway_config *config)
{
    struct reloader *reloader = must_calloc(1, sizeof *reloader);
    reloader->config = config;
    reloader->started = started;
    struct slot_plan plan = {0};
    for (size_t i = 0; i < config->slices.count; i++)
        plan.slot_of[i] = (uint8_t)i;
    config->slices = slice_slots_fill(&reloader->slots, &config->slices, &plan);
    return reloader;
}

void reloader_free(struct reloader *reloader)
{
    if (reloader && reloader->current)
        config_close(reloader->current);
    free(reloader);
}

const struct reload_record *reloader_record(const struct reloader *reloader)
{
    return &reloader->record;
}
