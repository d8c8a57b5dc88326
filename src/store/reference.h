/* Image names, by Docker's grammar: [REGISTRY[:PORT]/]PATH[:TAG][@sha256:HEX]. */
#pragma once

#include "base/error.h"

#define DOCKER_HUB "docker.io"
#define DIGEST_PREFIX "sha256:"

/* A SHA-256 in lower-case hex. The store's layers and images are named by one. */
struct digest {
    char hex[65];
};

/* Takes "sha256:HEX". Null is refused like any other bad text. */
int digest_parse(const char *text, struct digest *digest, struct error *err);
bool is_hex(const char *text);
bool is_digest_hex(const char *text);

struct reference {
    char registry[256];   /* "docker.io" for a short name */
    char repository[256]; /* "library/ubuntu" */
    char version[129];    /* a tag, or "sha256:HEX"; the digest wins where a name has both */
};

int reference_parse(const char *text, struct reference *reference, struct error *err);
bool reference_is_digest(const struct reference *reference);
/* Whether `text` is HOST[:PORT]. */
bool is_registry_name(const char *text);
/* The registry that `text` names, which may be a URL: Docker Hub's aliases become "docker.io". */
char *registry_canonical_name(const char *text);

struct reference_text {
    char text[656];
};

/* The short forms that Docker prints: "ubuntu", and "ubuntu:22.04" or "ubuntu@sha256:HEX". */
struct reference_text reference_name(const struct reference *reference);
struct reference_text reference_short(const struct reference *reference);
/* "docker.io/library/ubuntu:22.04" */
struct reference_text reference_full(const struct reference *reference);
