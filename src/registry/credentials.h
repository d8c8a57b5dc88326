/* Logins, where Docker and Podman keep them: in their files, or with a credential helper. */
#pragma once

#include "base/error.h"

struct credentials {
    char *user; /* Null for none; TOKEN_USER if the secret is an OAuth refresh token */
    char *secret;
};

#define TOKEN_USER "<token>"

/* Finding none is no failure. `repository` (may be null) picks among Podman's scoped logins. */
int credentials_find(const char *registry, const char *repository, struct credentials *credentials,
                     struct error *err);
/* Saves a login where Docker would, and returns a description of the place. */
char *credentials_save(const char *registry, const struct credentials *credentials,
                       struct error *err);
/* Removes a registry's login from every place. Returns 1 if there was one, else 0, or -1. */
int credentials_erase(const char *registry, struct error *err);
/* base64 of USER:SECRET. */
char *credentials_encode(const struct credentials *credentials);
void credentials_clear(struct credentials *credentials);
