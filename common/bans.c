/* Loads revocation lists into a context, and searches them. */
#include "common/bans.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/certificate.h"
#include "common/memory.h"
#include "common/tls.h"
#include "common/tree.h"
#include "common/whole_file.h"

struct bans {
    struct revocations revocations;
    uint64_t *marks; /* sorted */
    size_t mark_count;
    struct crl_dates *crls; /* the newest of each issuer */
    size_t crl_count;
    bool refuses_stale;
};

static void empty(struct bans *bans)
{
    revocations_fini(&bans->revocations);
    for (size_t i = 0; i < bans->crl_count; i++)
        free((char *)bans->crls[i].path);
    free(bans->crls);
    free(bans->marks);
    *bans = (struct bans){0};
}

static void free_bans(void *context, void *self, CRYPTO_EX_DATA *data, int index, long number,
                      void *argument)
{
    (void)context, (void)data, (void)index, (void)number, (void)argument;
    if (self)
        empty(self);
    free(self);
}

static int slot(void)
{
    static int index = -1;
    if (index < 0)
        index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_bans);
    return index;
}

struct bans *bans_of(const SSL_CTX *context)
{
    return SSL_CTX_get_ex_data(context, slot());
}

/* Both have the slot already, so nothing is allocated. */
void bans_exchange(SSL_CTX *one, SSL_CTX *other)
{
    struct bans *first = bans_of(one);
    SSL_CTX_set_ex_data(one, slot(), bans_of(other));
    SSL_CTX_set_ex_data(other, slot(), first);
}

void bans_lift(SSL_CTX *context)
{
    empty(bans_of(context));
}

/* Lineages ------------------------------------------------------------------------------------- */

/* It is of the canonical form, so it does not depend on how a name's strings are encoded. */
static bool hash_name(const X509_NAME *name, uint32_t *hash)
{
    int hashed = 0;
    *hash = (uint32_t)X509_NAME_hash_ex(name, NULL, NULL, &hashed);
    return hashed;
}

static bool mark_serial(uint32_t issuer, const ASN1_INTEGER *serial, uint64_t *mark)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!EVP_Digest(ASN1_STRING_get0_data(serial), (size_t)ASN1_STRING_length(serial), digest, NULL,
                    EVP_sha256(), NULL))
        return false;
    memcpy(mark, digest, sizeof *mark);
    *mark ^= issuer;
    return true;
}

bool lineage_of_chain(const STACK_OF(X509) * chain, struct lineage *lineage)
{
    *lineage = (struct lineage){0};
    for (int i = 0; i < sk_X509_num(chain); i++) {
        X509 *certificate = sk_X509_value(chain, i);
        if (i > 0 && X509_self_signed(certificate, 0) == 1)
            break;
        uint32_t issuer;
        if (lineage->count == LINEAGE_MAX_CERTIFICATES ||
            !hash_name(X509_get_issuer_name(certificate), &issuer) ||
            !mark_serial(issuer, X509_get0_serialNumber(certificate),
                         &lineage->marks[lineage->count]))
            return false;
        lineage->issuers[lineage->count++] = issuer;
    }
    return true;
}

/* CRLs ----------------------------------------------------------------------------------------- */

static int compare_marks(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static struct crl_dates *find_crl(const struct bans *bans, uint32_t issuer)
{
    for (size_t i = 0; i < bans->crl_count; i++)
        if (bans->crls[i].issuer == issuer)
            return &bans->crls[i];
    return NULL;
}

static bool is_signed_by_authority(SSL_CTX *context, X509_CRL *crl)
{
    STACK_OF(X509) *authorities = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(context));
    bool sound = false;
    for (int i = 0; !sound && i < sk_X509_num(authorities); i++) {
        const X509 *each = sk_X509_value(authorities, i);
        sound = X509_NAME_cmp(X509_get_subject_name(each), X509_CRL_get_issuer(crl)) == 0 &&
                X509_CRL_verify(crl, X509_get0_pubkey(each)) == 1;
    }
    certificates_free(authorities);
    ERR_clear_error();
    return sound;
}

static bool is_whole_and_direct(const X509_CRL *crl)
{
    ISSUING_DIST_POINT *point =
        X509_CRL_get_ext_d2i(crl, NID_issuing_distribution_point, NULL, NULL);
    bool indirect = point && point->indirectCRL > 0;
    ISSUING_DIST_POINT_free(point);
    return !indirect && X509_CRL_get_ext_by_NID(crl, NID_delta_crl, -1) < 0;
}

/* These two are false when out of memory. */
static bool note_dates(struct bans *bans, const X509_CRL *crl, uint32_t issuer, const char *path)
{
    struct crl_dates dates = {.issuer = issuer,
                              .issued_s = certificate_time_s(X509_CRL_get0_lastUpdate(crl)),
                              .due_s = certificate_time_s(X509_CRL_get0_nextUpdate(crl))};
    struct crl_dates *known = find_crl(bans, dates.issuer);
    if (known && known->issued_s > dates.issued_s)
        return true;
    if (known) {
        free((char *)known->path);
    } else {
        struct crl_dates *crls = reallocarray(bans->crls, bans->crl_count + 1, sizeof dates);
        if (!crls)
            return false;
        bans->crls = crls;
        known = &bans->crls[bans->crl_count++];
    }
    dates.path = strdup(path);
    *known = dates;
    return dates.path != NULL;
}

static bool note_serials(struct bans *bans, X509_CRL *crl, uint32_t issuer)
{
    const STACK_OF(X509_REVOKED) *entries = X509_CRL_get_REVOKED(crl);
    int count = MAX(sk_X509_REVOKED_num(entries), 0);
    uint64_t *marks =
        reallocarray(bans->marks, bans->mark_count + (size_t)count + 1, sizeof *marks);
    if (!marks)
        return false;
    bans->marks = marks;
    for (int i = 0; i < count; i++)
        if (!mark_serial(issuer, X509_REVOKED_get0_serialNumber(sk_X509_REVOKED_value(entries, i)),
                         &marks[bans->mark_count++]))
            return false;
    qsort(marks, bans->mark_count, sizeof *marks, compare_marks);
    return true;
}

static void take_crl(SSL_CTX *context, X509_CRL *crl, struct config_node node)
{
    const char *path = config_path(node);
    if (!path)
        return;
    if (!is_signed_by_authority(context, crl))
        config_fail(node,
                    "%s: no trusted authority has signed this CRL, which names \"%s\" as its "
                    "issuer; if that is an intermediate, add its certificate to `ca`",
                    path, certificate_name_text(X509_CRL_get_issuer(crl)).text);
    if (!is_whole_and_direct(crl))
        config_fail(node, "%s: expected a complete CRL, got a delta or an indirect one", path);
    if (!config_path(node))
        return;

    struct bans *bans = bans_of(context);
    uint32_t issuer;
    if (!hash_name(X509_CRL_get_issuer(crl), &issuer) || !note_dates(bans, crl, issuer, path) ||
        !note_serials(bans, crl, issuer))
        config_fail(node, "%s: out of memory", path);
}

/* OpenSSL passes over whatever does not begin as PEM does: a CRL whose first line is damaged or
 * indented, or one in DER, which always holds a NUL. */
static bool hides_crl(const char *text, size_t length, size_t count_read)
{
    size_t marks = 0;
    for (const char *mark = text; (mark = strstr(mark, PEM_STRING_X509_CRL "-")); mark++)
        marks++;
    return strlen(text) != length || marks != 2 * count_read;
}

/* One CRL in DER, or any number in PEM. False if the bytes are anything else. */
static bool take_crls(SSL_CTX *context, const char *data, size_t length, struct config_node node)
{
    const uint8_t *next = (const uint8_t *)data;
    X509_CRL *crl = d2i_X509_CRL(NULL, &next, (long)length);
    if (crl) {
        take_crl(context, crl, node);
        X509_CRL_free(crl);
        return next == (const uint8_t *)data + length;
    }
    BIO *input = BIO_new_mem_buf(data, (int)length);
    size_t count = 0;
    for (; input && (crl = PEM_read_bio_X509_CRL(input, NULL, NULL, "")); count++) {
        take_crl(context, crl, node);
        X509_CRL_free(crl);
    }
    BIO_free(input);
    return count > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE &&
           !hides_crl(data, length, count);
}

static void read_crl_file(SSL_CTX *context, struct config_node node)
{
    const char *path = config_path(node);
    if (!path)
        return;
    struct error error;
    size_t length = 0;
    char *data = whole_file_text(path, &length, &error);
    if (!data)
        config_fail(node, "%s", error.text);
    else if (!take_crls(context, data, length, node))
        config_fail(node,
                    "%s: it is damaged, or no CRL; expected whole CRLs in PEM form, as ASCII and "
                    "not indented, or one in DER",
                    path);
    ERR_clear_error();
    free(data);
}

void bans_read_crls(SSL_CTX *context, struct config_node list)
{
    for (size_t i = 0; i < config_count(list); i++)
        read_crl_file(context, config_item(list, i));
}

/* Reading and checking ------------------------------------------------------------------------- */

static void read_revocations(struct revocations *list, struct config_node section)
{
    struct config_node node = config_get(section, "revoked");
    const char *path = config_path(node), *ca = config_path(config_get(section, "ca"));
    if (!ca)
        return;
    const char *slash = strrchr(ca, '/');
    char usual[PATH_MAX + sizeof REVOCATIONS_FILE];
    snprintf(usual, sizeof usual, "%.*s" REVOCATIONS_FILE, slash ? (int)(slash + 1 - ca) : 0, ca);
    if (!path && (access(usual, F_OK) == 0 || errno != ENOENT))
        path = usual;
    struct error error;
    if (path && revocations_load(list, path, &error) != STATUS_OK)
        config_fail(node, "%s", error.text);
}

void bans_read(SSL_CTX *context, struct config_node section)
{
    struct bans *bans = calloc(1, sizeof *bans);
    if (!bans || slot() < 0 || !SSL_CTX_set_ex_data(context, slot(), bans)) {
        config_fail(section, "out of memory");
        free(bans);
        return;
    }
    bans->refuses_stale = config_choice(config_get(section, "stale_crl"), "keep refuse", 0) == 1;
    read_revocations(&bans->revocations, section);
    bans_read_crls(context, config_get(section, "crl"));
}

enum status bans_check(const struct bans *bans, enum role role, const char *name,
                       const struct lineage *lineage, struct error *error)
{
    if (revocations_has(&bans->revocations, role, name))
        return error_set(error, STATUS_INVALID, "%s \"%s\" is revoked", role_name(role), name);
    for (size_t i = 0; bans->mark_count > 0 && i < lineage->count; i++) {
        if (bsearch(&lineage->marks[i], bans->marks, bans->mark_count, sizeof *bans->marks,
                    compare_marks))
            return error_set(error, STATUS_INVALID, "the %s of %s \"%s\" is revoked by a CRL",
                             i == 0 ? "certificate" : "issuer", role_name(role), name);
    }
    for (size_t i = 0; bans->refuses_stale && i < lineage->count; i++) {
        const struct crl_dates *crl = find_crl(bans, lineage->issuers[i]);
        if (crl && crl->due_s != 0 && crl->due_s <= time(NULL))
            return error_set(error, STATUS_AGAIN,
                             "the CRL that covers %s \"%s\" is past its nextUpdate",
                             role_name(role), name);
    }
    return STATUS_OK;
}

static bool has_backends_of(const struct revocations *list, const struct revocations *other)
{
    for (size_t i = 0; i < other->count; i++)
        if (other->names[i].role == ROLE_BACKEND &&
            !revocations_has(list, ROLE_BACKEND, other->names[i].name))
            return false;
    return true;
}

/* An overdue CRL refuses more than it did when it was read, so it is like no other. */
static bool has_dates_of(const struct bans *bans, const struct bans *other)
{
    for (size_t i = 0; other->refuses_stale && i < other->crl_count; i++) {
        const struct crl_dates *crl = find_crl(bans, other->crls[i].issuer);
        if (!bans->refuses_stale || !crl || crl->due_s != other->crls[i].due_s ||
            (crl->due_s != 0 && crl->due_s <= time(NULL)))
            return false;
    }
    return true;
}

bool bans_same_for_backends(const struct bans *one, const struct bans *other)
{
    return has_backends_of(&one->revocations, &other->revocations) &&
           has_backends_of(&other->revocations, &one->revocations) && has_dates_of(one, other) &&
           has_dates_of(other, one) && one->mark_count == other->mark_count &&
           (one->mark_count == 0 ||
            memcmp(one->marks, other->marks, one->mark_count * sizeof *one->marks) == 0);
}

bool bans_cover(const struct bans *bans, const struct lineage *lineage)
{
    for (size_t i = 0; i < lineage->count; i++)
        if (find_crl(bans, lineage->issuers[i]))
            return true;
    return false;
}

const struct crl_dates *bans_first_due(const struct bans *bans)
{
    const struct crl_dates *first = NULL;
    for (size_t i = 0; i < bans->crl_count; i++)
        if (bans->crls[i].due_s != 0 && (!first || bans->crls[i].due_s < first->due_s))
            first = &bans->crls[i];
    return first;
}
