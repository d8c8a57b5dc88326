/* Changes single settings in an engine's JSON or TOML file, and keeps all the others. */
#pragma once

#include "base/toml.h"

struct settings_file {
    const char *name; /* for errors */
    bool is_toml;
    struct buffer text;
    json_object *json;
    struct toml toml;
};

/* Takes the text, which may be empty. The error names the line. */
int settings_parse(struct settings_file *file, const char *text, size_t size, struct error *err);
void settings_file_clear(struct settings_file *file);

/* Keys are as in toml.h. Null if it is not set. */
json_object *settings_get(const struct settings_file *file, const char *key);
/* Null removes it. `value` is not taken. */
int settings_set(struct settings_file *file, const char *key, json_object *value,
                 struct error *err);
/* Removes the empty tables that `original` lacks. */
int settings_tidy(struct settings_file *file, const struct settings_file *original,
                  struct error *err);
