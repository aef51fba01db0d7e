/* Loads certificates into a TLS context. */
#include "common/tls.h"

#include <string.h>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/bans.h"

/* AES-128 comes first: it is the cheapest for us, and what small devices have in hardware. */
#define TLS13_SUITES "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384"

const char *tls_take_error(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code))
        return strerror(ERR_GET_REASON(code));
    const char *reason = ERR_reason_error_string(code);
    return reason ? reason : "TLS failure";
}

/* For a chain that has verified. One that is no host's is left to the check of its role. */
static enum status check_host(const struct bans *bans, X509_STORE_CTX *check, struct error *error)
{
    struct lineage lineage;
    if (!lineage_of_chain(X509_STORE_CTX_get0_chain(check), &lineage))
        return error_set(error, STATUS_INVALID, "its chain of certificates is too long");
    for (enum role role = ROLE_GATEWAY; role <= ROLE_BACKEND; role++) {
        struct credential credential;
        if (credential_read(X509_STORE_CTX_get0_cert(check), role, &credential, error) == STATUS_OK)
            return bans_check(bans, role, credential.name, &lineage, error);
    }
    return STATUS_OK;
}

static int verify_peer(X509_STORE_CTX *check, void *context)
{
    struct error unused;
    if (X509_verify_cert(check) != 1)
        return 0;
    enum status status = check_host(bans_of(context), check, &unused);
    if (status != STATUS_OK)
        X509_STORE_CTX_set_error(check, status == STATUS_AGAIN ? X509_V_ERR_CRL_HAS_EXPIRED
                                                               : X509_V_ERR_CERT_REVOKED);
    return status == STATUS_OK;
}

static enum status check_chain(SSL_CTX *context, X509 *certificate, STACK_OF(X509) * chain,
                               bool with_bans, struct error *error)
{
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    enum status status = STATUS_OK;
    if (!check || !X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(context), certificate, chain))
        status = error_set(error, STATUS_FAILED, "%s", tls_take_error());
    else if (X509_verify_cert(check) != 1)
        status = error_set(error, STATUS_INVALID, "%s",
                           X509_verify_cert_error_string(X509_STORE_CTX_get_error(check)));
    else if (with_bans)
        status = check_host(bans_of(context), check, error);
    X509_STORE_CTX_free(check);
    ERR_clear_error();
    return status;
}

enum status tls_peer_check(SSL_CTX *context, SSL *ssl, struct error *error)
{
    return check_chain(context, SSL_get0_peer_certificate(ssl), SSL_get_peer_cert_chain(ssl), true,
                       error);
}

static STACK_OF(X509) * intermediates_of(SSL_CTX *context)
{
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(context, &chain);
    return chain;
}

static bool set_policy(SSL_CTX *context)
{
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA |
                                     SSL_OP_IGNORE_UNEXPECTED_EOF);
    /* The peer has the authority's certificate already: NO_AUTO_CHAIN saves sending it. */
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_cert_verify_callback(context, verify_peer, context);
    /* An operator may trust one intermediate of a larger authority. */
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
    /* A daemon must fail on an encrypted key, not ask the terminal for a pass phrase. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    return SSL_CTX_set_num_tickets(context, 0) &&
           SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
           SSL_CTX_set_ciphersuites(context, TLS13_SUITES) &&
           SSL_CTX_set_cipher_list(context, TLS12_CERTIFICATE_SUITES);
}

static bool load_files(SSL_CTX *context, struct config_node section, enum role own)
{
    struct config_node cert = config_need(section, "cert");
    struct config_node key = config_need(section, "key");
    struct config_node ca = config_need(section, "ca");
    const char *cert_path = config_path(cert);
    const char *key_path = config_path(key);
    const char *ca_path = config_path(ca);
    if (!cert_path || !key_path || !ca_path)
        return false;

    struct credential credential;
    struct error error;
    if (credential_load(cert_path, own, &credential, &error) != STATUS_OK) {
        config_fail(cert, "%s", error.text);
        return false;
    }
    if (!SSL_CTX_use_certificate_chain_file(context, cert_path)) {
        config_fail(cert, "%s: %s", cert_path, tls_take_error());
        return false;
    }
    if (!SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(context)) {
        config_fail(key, "%s: %s; expected the unencrypted PEM key of %s", key_path,
                    tls_take_error(), cert_path);
        return false;
    }
    if (!SSL_CTX_load_verify_file(context, ca_path)) {
        config_fail(ca, "%s: %s; expected the authority's PEM certificate", ca_path,
                    tls_take_error());
        return false;
    }
    if (check_chain(context, SSL_CTX_get0_certificate(context), intermediates_of(context), false,
                    &error) != STATUS_OK)
        config_fail(cert, "%s does not verify against %s: %s", cert_path, ca_path, error.text);
    bans_read(context, section);
    return config_status(section.file, &error) == STATUS_OK;
}

SSL_CTX *tls_context_read(struct config_node section, enum role own)
{
    config_keys(section, "cert key ca revoked crl stale_crl");
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !set_policy(context))
        config_fail(section, "%s", tls_take_error());
    else if (load_files(context, section, own))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

/* X509_cmp overlooks trust settings, and the mark that a failed allocation leaves on one of them.
 */
static bool same_certificate(X509 *one, X509 *other)
{
    uint8_t *first = NULL, *second = NULL;
    int length = i2d_X509_AUX(one, &first);
    bool same = length > 0 && i2d_X509_AUX(other, &second) == length &&
                memcmp(first, second, (size_t)length) == 0 &&
                X509_get_extension_flags(one) == X509_get_extension_flags(other);
    OPENSSL_free(first);
    OPENSSL_free(second);
    return same;
}

static bool same_certificates(const STACK_OF(X509) * one, const STACK_OF(X509) * other)
{
    bool same = sk_X509_num(one) == sk_X509_num(other);
    for (int i = 0; same && i < sk_X509_num(one); i++)
        same = same_certificate(sk_X509_value(one, i), sk_X509_value(other, i));
    return same;
}

static int compare_certificates(const X509 *const *one, const X509 *const *other)
{
    return X509_cmp(*one, *other);
}

/* Sorted, because a store reorders itself as it is used. */
static STACK_OF(X509) * copy_authorities(const SSL_CTX *context)
{
    STACK_OF(X509) *authorities = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(context));
    if (authorities) {
        (void)sk_X509_set_cmp_func(authorities, compare_certificates);
        sk_X509_sort(authorities);
    }
    return authorities;
}

bool tls_certificates_same(SSL_CTX *one, SSL_CTX *other)
{
    STACK_OF(X509) *ours = copy_authorities(one);
    STACK_OF(X509) *theirs = copy_authorities(other);
    bool same = same_certificate(SSL_CTX_get0_certificate(one), SSL_CTX_get0_certificate(other)) &&
                same_certificates(intermediates_of(one), intermediates_of(other)) && ours &&
                same_certificates(ours, theirs);
    sk_X509_pop_free(ours, X509_free);
    sk_X509_pop_free(theirs, X509_free);
    ERR_clear_error();
    return same;
}

bool tls_context_same(SSL_CTX *one, SSL_CTX *other)
{
    return tls_certificates_same(one, other) &&
           bans_same_for_backends(bans_of(one), bans_of(other));
}
