/* Mutual TLS contexts for gateways and backends. */
#pragma once

#include <openssl/ssl.h>

#include "common/config.h"
#include "common/credential.h"

#define TLS12_CERTIFICATE_SUITES "ECDHE+AES128+AESGCM:ECDHE+CHACHA20:ECDHE+AESGCM"

/* Builds a context from a `tls:` section, for accepting and for connecting: TLS 1.2 or newer, and a
 * peer certificate from the authority is required, which is not revoked. The certificate must have
 * role `own`, match the key and verify. Returns NULL after recording a mistake in the config.
 * The caller frees it with SSL_CTX_free. */
SSL_CTX *tls_context_read(struct config_node section, enum role own);

/* Whether `context` would accept the host at the other end of `ssl`, whose handshake is done. */
MUST_CHECK enum status tls_peer_check(SSL_CTX *context, SSL *ssl, struct error *error);

/* Whether two such contexts show the same chain, and trust the same authorities. */
bool tls_certificates_same(SSL_CTX *one, SSL_CTX *other);
/* Whether they also refuse the same backends. */
bool tls_context_same(SSL_CTX *one, SSL_CTX *other);

/* The reason for OpenSSL's oldest queued error, as static text. Empties the queue: every OpenSSL
 * failure must do so, because SSL_get_error would blame the next connection for it. */
const char *tls_take_error(void);
