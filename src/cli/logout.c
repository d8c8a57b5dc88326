#include <stdio.h>

#include "base/cleanup.h"
#include "cli/command.h"
#include "registry/credentials.h"
#include "store/reference.h"

static int logout(const struct arguments *args, struct error *err)
{
    autofree char *name =
        registry_canonical_name(args->operands.count ? args->operands.items[0] : DOCKER_HUB);
    int erased = credentials_erase(name, err);

    if (erased < 0)
        return -1;
    printf("%s %s\n", erased ? "Removed the login to" : "Not logged in to", name);
    return 0;
}

const struct command logout_command = {
    .usage = "[REGISTRY]",
    .description = "Docker and Podman share these logins, and are logged out too.\n",
    .examples = "gpubox logout nvcr.io\n",
    .max_operands = 1,
    .run = logout,
};
