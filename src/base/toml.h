/* Reads TOML into a flat list that says where each setting stands, so that a file can be changed in
 * one place and keep its comments. Debian has no C library for that. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* A key is a full name with '|' between its parts: "plugins|io.containerd.grpc.v1.cri|cni". */
struct toml_entry {
    char *key;
    json_object *value;  /* Null for a table; a float or a date is a string */
    size_t table_length; /* of the part of the key that the header above it gives */
    bool is_inline;      /* it is, or lies in, an inline table */
    bool in_array;       /* it is, or lies in, an [[array of tables]] */
    size_t start, end;   /* of the value, or of the table's header */
};

struct toml {
    struct toml_entry *entries; /* in the file's order */
    size_t count;
};

/* `name` is for the error, which gives the line. */
int toml_parse(const char *text, size_t size, const char *name, struct toml *toml,
               struct error *err);
void toml_clear(struct toml *toml);

const struct toml_entry *toml_find(const struct toml *toml, const char *key);
/* Null if it is absent or of another type. */
json_object *toml_get(const struct toml *toml, const char *key, json_type type);
const char *toml_get_string(const struct toml *toml, const char *key);

/* Appends a key as TOML writes it, with dots and quotes. */
void toml_print_key(struct buffer *out, const char *key);
