/* Reads files of the Container Device Interface, as strictly as engines do. */
#pragma once

#include "base/json.h"
#include "host/host.h"

/* Appends the paths of a host's CDI files. Where two define a device, the later folder's counts. */
void cdi_list_files(const struct host *host, struct strlist *paths);
/* JSON or YAML. The result has a valid "cdiVersion" and "kind", and "devices" with names. */
json_object *cdi_parse(const struct buffer *text, const char *path, struct error *err);
