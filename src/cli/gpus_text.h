/* The words in which `gpus` gives a status (gpu/status.h), in its tables and on its screen. */
#pragma once

#include "base/json.h"
#include "base/text.h"

#define UNKNOWN "unknown"

constexpr int PROCESS_COLUMNS = 7;

const char *known_text(json_object *object, const char *key);
struct label format_load(json_object *gpu);
struct label format_memory(json_object *gpu);
struct label format_temperature(json_object *gpu);
struct label format_power(json_object *gpu);
struct label format_link(json_object *gpu);
/* "USER (CONTAINER)", or "" if nobody has claimed it. */
char *format_claim(json_object *gpu);
/* Appends the heading, and a row for each process of each GPU. */
void list_processes(json_object *gpus, struct strlist *cells);
