/* How to reach registries: mirrors, hosts without TLS, and certificates. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/strlist.h"

struct registry_settings {
    const char *sysroot; /* "" for this machine */
    json_object *files;  /* an array: the user's, the machine's, then Docker's */
};

/* `sysroot` (may be null) is where /etc is read. */
int registry_settings_read(const char *sysroot, struct registry_settings *settings,
                           struct error *err);
void registry_settings_clear(struct registry_settings *settings);

/* Appends the URLs of a registry's mirrors, in the order to try them. */
void settings_mirrors(const struct registry_settings *settings, const char *registry,
                      struct strlist *urls);
/* Whether HOST[:PORT] is listed as one that may speak plain HTTP, or have any certificate. */
bool settings_is_insecure(const struct registry_settings *settings, const char *host);
/* Appends the paths of the files in the certs.d directories of HOST[:PORT]. */
void settings_certificates(const struct registry_settings *settings, const char *host,
                           struct strlist *paths);
/* After how long a silent connection is given up. */
int settings_stall_seconds(const struct registry_settings *settings);

/* Whether HOST[:PORT] is this machine. */
bool is_loopback(const char *host);
/* Paths below $XDG_CONFIG_HOME and $DOCKER_CONFIG, or their defaults. Null without a home. */
char *user_config_path(const char *name);
char *docker_config_path(const char *name);
