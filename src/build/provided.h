/* What gpubox gave a container. It lies in the generated layer, but reaches the writable one when
 * the container changes it, as useradd does /etc/passwd, or takes note of it, as ldconfig does. */
#pragma once

#include "gpu/plan.h"
#include "sandbox/spec.h"

struct provided {
    struct tree merged;     /* the writable layer above the image */
    struct sandbox sandbox; /* its image, its user, and its edits at paths with no links */
    struct strlist libraries;
};

/* Works out again what `run` gives this user (USER[:GROUP], or null) with every GPU of this host.
 */
int provided_open(struct provided *provided, const struct tree *image, int upper, const char *user,
                  const char *sysroot, struct error *err);
void provided_clear(struct provided *provided);

enum fate {
    FATE_KEPT,
    FATE_LEFT_OUT,
    FATE_CLEANED, /* other content takes the place of the file's */
};

/* Judges what the writable layer has at an absolute path, unless that is a directory. */
enum fate provided_judge(const struct provided *provided, const char *path, struct buffer *content);
/* Whether a directory is there only to hold what we provide. */
bool provided_has_folder(const struct provided *provided, const char *path);
