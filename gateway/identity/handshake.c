/* Has OpenSSL take pre-shared keys. */
#include "gateway/identity/handshake.h"

#include <string.h>

#include "common/tls.h"
#include "gateway/identity/proof.h"
#include "gateway/identity/psk.h"
#include "gateway/identity/ticket.h"

/* Those with SHA-256 come first, since a pre-shared key works with no other. */
#define TLS13_SUITES                                                                               \
    "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_CCM_SHA256:"                  \
    "TLS_AES_256_GCM_SHA384"
/* Ahead of the certificates' suites, which a modem that has only a key may list too. */
#define TLS12_PSK_SUITES                                                                           \
    "ECDHE-PSK-CHACHA20-POLY1305:ECDHE-PSK-AES128-CBC-SHA256:ECDHE-PSK-AES256-CBC-SHA384:"         \
    "ECDHE-PSK-AES128-CBC-SHA:ECDHE-PSK-AES256-CBC-SHA:"                                           \
    "PSK-AES128-GCM-SHA256:PSK-CHACHA20-POLY1305:PSK-AES256-GCM-SHA384:PSK-AES128-CCM:"            \
    "PSK-AES256-CCM:PSK-AES128-CCM8:PSK-AES256-CCM8:PSK-AES128-CBC-SHA256:PSK-AES256-CBC-SHA384:"  \
    "PSK-AES128-CBC-SHA:PSK-AES256-CBC-SHA"

static bool find_key(const SSL *ssl, const char *identity, size_t length, struct proof *proof,
                     uint8_t key[PSK_BYTES])
{
    const struct site_secret *secret = proof_of_identity(trust_of(ssl), identity, length, proof);
    return secret && psk_derive(secret, &proof->credential, key);
}

static unsigned find_tls12_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room)
{
    struct proof proof;
    /* OpenSSL also tries this for what TLS 1.3 found no session for. */
    bool found = SSL_version(ssl) == TLS1_2_VERSION && identity && room >= PSK_BYTES &&
                 find_key(ssl, identity, strlen(identity), &proof, key);
    return found ? PSK_BYTES : 0;
}

static int find_tls13_session(SSL *ssl, const unsigned char *identity, size_t length,
                              SSL_SESSION **session)
{
    static const unsigned char AES_128_GCM_SHA256[] = {0x13, 0x01}; /* only its hash counts */
    struct proof proof;
    uint8_t key[PSK_BYTES];
    *session = NULL;
    if (!find_key(ssl, (const char *)identity, length, &proof, key))
        return 1; /* it may be a ticket */
    /* A ticket would save such a device nothing, and cost it bytes at each waking. */
    SSL_set_num_tickets(ssl, 0);
    SSL_SESSION *made = SSL_SESSION_new();
    if (made && SSL_SESSION_set1_master_key(made, key, sizeof key) &&
        SSL_SESSION_set_cipher(made, SSL_CIPHER_find(ssl, AES_128_GCM_SHA256)) &&
        SSL_SESSION_set_protocol_version(made, TLS1_3_VERSION) && proof_attach(made, &proof))
        *session = made;
    else
        SSL_SESSION_free(made);
    OPENSSL_cleanse(key, sizeof key);
    return *session != NULL;
}

bool handshake_install(SSL_CTX *context, const struct trust *trust)
{
    SSL_CTX_set_psk_server_callback(context, find_tls12_key);
    SSL_CTX_set_psk_find_session_callback(context, find_tls13_session);
    SSL_CTX_set_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
    if (trust->takes_tokens)
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* OpenSSL wants a session id context wherever it asks for certificates. Tickets hold it. */
    return SSL_CTX_set_session_id_context(context, (const unsigned char *)"1", 1) &&
           SSL_CTX_set_ciphersuites(context, TLS13_SUITES) &&
           SSL_CTX_set_cipher_list(context, TLS12_PSK_SUITES ":" TLS12_CERTIFICATE_SUITES) &&
           (trust->ticket_lifetime_s == 0 || tickets_install(context));
}

bool handshake_same(const struct trust *one, const struct trust *other)
{
    return (one->secrets.count > 0) == (other->secrets.count > 0) &&
           one->takes_tokens == other->takes_tokens &&
           (one->ticket_lifetime_s > 0) == (other->ticket_lifetime_s > 0);
}
