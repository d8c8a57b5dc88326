#include "build/volumes.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "build/words.h"

#define PREFIX "gpubox.volume:" /* the path follows in the label's name */

void label_volumes(struct instruction *instruction)
{
    AUTO(strlist) paths = {};
    struct buffer labels = {};
    const char *quote = read_word_array(instruction->arguments, &paths) ? "\"" : "";

    if (!*quote)
        strlist_split(&paths, instruction->arguments, BLANKS);
    if (paths.count == 0)
        return; /* Buildah names the fault */
    for (size_t i = 0; i < paths.count; i++)
        buffer_printf(&labels, "%s" PREFIX "%s%s%s=1", i ? " " : "", quote, paths.items[i], quote);
    free(instruction->keyword);
    free(instruction->arguments);
    instruction->keyword = xstrdup("label");
    instruction->arguments = buffer_take(&labels);
}

static void list_keys(json_object *object, struct strlist *keys)
{
    if (!object)
        return;
    for (struct lh_entry *entry = lh_table_head(json_object_get_object(object)); entry;
         entry = lh_entry_next(entry))
        strlist_add(keys, lh_entry_k(entry));
}

bool hide_volumes(json_object *settings)
{
    AUTO(strlist) paths = {};

    list_keys(json_get(settings, "Volumes", json_type_object), &paths);
    for (size_t i = 0; i < paths.count; i++) {
        autofree char *name = xasprintf(PREFIX "%s", paths.items[i]);
        json_set_string(json_member(settings, "Labels", json_type_object), name, "1");
        json_object_object_del(settings, "Volumes");
    }
    return paths.count > 0;
}

void restore_volumes(json_object *settings)
{
    json_object *labels = json_get(settings, "Labels", json_type_object);
    AUTO(strlist) names = {};

    list_keys(labels, &names);
    for (size_t i = 0; i < names.count; i++) {
        const char *path = after_prefix(names.items[i], PREFIX);

        if (!path)
            continue;
        json_object_object_add(json_member(settings, "Volumes", json_type_object), path,
                               json_object_new_object());
        json_object_object_del(labels, names.items[i]);
    }
}
