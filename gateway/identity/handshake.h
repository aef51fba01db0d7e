/* Pre-shared keys and tickets in the devices' TLS context. */
#pragma once

#include "gateway/identity/trust.h"

/* For a trust with a site secret. */
MUST_CHECK bool handshake_install(SSL_CTX *context, const struct trust *trust);
/* Whether the two set a context up alike. All else is read from the trust at each handshake. */
bool handshake_same(const struct trust *one, const struct trust *other);
