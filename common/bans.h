/* Whom a TLS context refuses although their certificates verify: the site's revoked names, and the
 * certificates on X.509 revocation lists (CRLs). */
#pragma once

#include <openssl/ssl.h>

#include "common/config.h"
#include "common/revocations.h"

#define LINEAGE_MAX_CERTIFICATES 5

/* What a CRL can say something about: a chain without its root, in so few bytes that a ticket can
 * carry it. */
struct lineage {
    uint32_t count;
    uint32_t issuers[LINEAGE_MAX_CERTIFICATES]; /* hashes of their names */
    uint64_t marks[LINEAGE_MAX_CERTIFICATES];   /* hashes of issuer and serial number */
};

/* False if the chain is too long. */
MUST_CHECK bool lineage_of_chain(const STACK_OF(X509) * chain, struct lineage *lineage);

struct crl_dates {
    uint32_t issuer;
    int64_t issued_s, due_s; /* since 1970; `due_s` is 0 without a nextUpdate */
    const char *path;
};

struct bans;

/* Reads `revoked`, `crl` and `stale_crl` of a `tls:` section, and gives them to the context, which
 * has its authorities already. Any mistake is left in the file. */
void bans_read(SSL_CTX *context, struct config_node section);
/* They live as long as the context. */
struct bans *bans_of(const SSL_CTX *context);
/* No handshake may be within a step during either of these. */
void bans_exchange(SSL_CTX *one, SSL_CTX *other);
void bans_lift(SSL_CTX *context);

/* Adds the CRLs of the files that `list` names. An authority of the context must have signed
 * each. */
void bans_read_crls(SSL_CTX *context, struct config_node list);

/* STATUS_INVALID for a revoked name or certificate; STATUS_AGAIN under `stale_crl: refuse`, if the
 * CRL of one of its issuers is overdue. */
MUST_CHECK enum status bans_check(const struct bans *bans, enum role role, const char *name,
                                  const struct lineage *lineage, struct error *error);

/* Whether the two refuse the same backends, now and later. */
bool bans_same_for_backends(const struct bans *one, const struct bans *other);

/* Whether there is a CRL of any of its issuers. */
bool bans_cover(const struct bans *bans, const struct lineage *lineage);
/* Of the issuer whose newest CRL is due first; NULL if none is ever due. */
const struct crl_dates *bans_first_due(const struct bans *bans);
