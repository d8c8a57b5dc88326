/* One-file images: a squashfs of an image's files, with its settings among them. */
#pragma once

#include "base/json.h"
#include "base/tree.h"
#include "store/reference.h"

#define ONE_FILE_SETTINGS "/.gpubox/config.json"

/* Whether what the user typed is a path rather than an image's name. */
bool names_a_file(const char *text);
bool is_squashfs(int fd);
/* What the file's image is called once it is unpacked. It changes whenever the file does. */
struct reference one_file_name(int fd);
/* As an image's summary. They are ours, or else enroot's, or else there are none. */
json_object *one_file_settings(const struct tree *files, struct error *err);
