#include "cli/gpus_text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"

const char *known_text(json_object *object, const char *key)
{
    return json_get_string(object, key) ? json_get_string(object, key) : UNKNOWN;
}

/* In units of `unit`, rounded up as nvidia-smi does; -1 if it is unknown. */
static int number(json_object *object, const char *key, int64_t unit)
{
    int64_t value = json_get_int(object, key, -1);

    return value < 0 ? -1 : (int)((value + unit - 1) / unit);
}

static struct label PRINTF_LIKE(2) label_if(bool is_known, const char *format, ...)
{
    struct label label = {UNKNOWN};
    va_list args;

    va_start(args, format);
    if (is_known)
        vsnprintf(label.text, sizeof label.text, format, args);
    va_end(args);
    return label;
}

struct label format_load(json_object *gpu)
{
    int load = number(gpu, "load", 1);

    return label_if(load >= 0, "%d%%", load);
}

struct label format_memory(json_object *gpu)
{
    int used = number(gpu, "memoryUsed", 1 << 20);

    return label_if(used >= 0, "%d/%d MiB", used, number(gpu, "memoryTotal", 1 << 20));
}

struct label format_temperature(json_object *gpu)
{
    int degrees = number(gpu, "celsius", 1);

    return label_if(degrees >= 0, "%d C", degrees);
}

struct label format_power(json_object *gpu)
{
    int drawn = number(gpu, "milliwatts", 1000), limit = number(gpu, "milliwattsLimit", 1000);

    return limit < 0 ? label_if(drawn >= 0, "%d W", drawn)
                     : label_if(drawn >= 0, "%d/%d W", drawn, limit);
}

struct label format_link(json_object *gpu)
{
    int generation = number(gpu, "linkGeneration", 1), width = number(gpu, "linkWidth", 1);

    return label_if(generation > 0 && width > 0, "PCIe %d x%d", generation, width);
}

char *format_claim(json_object *gpu)
{
    json_object *claim = json_get(gpu, "claim", json_type_object);
    const char *container = json_get_string(claim, "container");

    if (!container)
        return xstrdup(claim ? known_text(claim, "user") : "");
    return xasprintf("%s (%s)", known_text(claim, "user"), container);
}

static void add_process(json_object *gpu, json_object *process, struct strlist *cells)
{
    json_object *instances = json_get(gpu, "instances", json_type_array);
    const char *absent = json_get_string(process, "user") ? "-" : UNKNOWN;
    const char *container = json_get_string(process, "container");
    const char *image = json_get_string(process, "image");
    int index = number(gpu, "index", 1), memory = number(process, "memory", 1 << 20);
    struct label place = label_if(true, "%d", index);

    for (size_t i = 0; i < json_length(instances); i++)
        if (number(json_object_array_get_idx(instances, i), "gpuInstance", 1) ==
            number(process, "gpuInstance", 1))
            place = label_if(true, "%d:%zu", index, i);
    strlist_add(cells, place.text);
    strlist_adopt(cells, xasprintf("%d", number(process, "pid", 1)));
    strlist_add(cells, known_text(process, "user"));
    strlist_add(cells, label_if(memory >= 0, "%d MiB", memory).text);
    strlist_add(cells, known_text(process, "command"));
    strlist_add(cells, container ? container : absent);
    strlist_add(cells, image ? image : absent);
}

void list_processes(json_object *gpus, struct strlist *cells)
{
    strlist_split(cells, "GPU,PID,USER,MEMORY,COMMAND,CONTAINER,IMAGE", ",");
    for (size_t i = 0; i < json_length(gpus); i++) {
        json_object *gpu = json_object_array_get_idx(gpus, i);
        json_object *processes = json_get(gpu, "processes", json_type_array);

        for (size_t j = 0; j < json_length(processes); j++)
            add_process(gpu, json_object_array_get_idx(processes, j), cells);
    }
}
