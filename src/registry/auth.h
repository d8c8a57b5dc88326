/* Answers a registry's 401: with Basic, or with a Bearer token from the server that it names. */
#pragma once

#include "registry/credentials.h"
#include "registry/http.h"

struct challenge {
    enum {
        CHALLENGE_UNKNOWN,
        CHALLENGE_BASIC,
        CHALLENGE_BEARER
    } scheme;
    char *realm, *service, *scope; /* each may be null */
};

/* Reads WWW-Authenticate (RFC 9110, 11.6.1). Of several challenges, Bearer wins. */
void challenge_parse(const char *header, struct challenge *challenge);
/* Asks for this too, such as "repository:NAME:pull,push". */
void challenge_add_scope(struct challenge *challenge, const char *scope);
void challenge_clear(struct challenge *challenge);

/* Returns the value for the Authorization header; EACCES if the login is refused or missing.
 * A token server without TLS is refused unless `allow_plain`. */
char *challenge_answer(const struct challenge *challenge, const struct credentials *credentials,
                       bool allow_plain, struct http_client *client, struct error *err);
