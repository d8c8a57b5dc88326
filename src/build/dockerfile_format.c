#include <ctype.h>

#include "base/text.h"
#include "build/dockerfile.h"

static void format_source(const struct dockerfile *file, const struct source *source,
                          struct buffer *out)
{
    const char *name = source->stage == NO_STAGE ? nullptr : file->stages[source->stage].name;
    size_t number = file->copies.count;

    if (source->alias) {
        buffer_printf(out, "%s", source->alias);
    } else if (source->stage == NO_STAGE) {
        buffer_printf(out, "%s", source->is_mounts_end ? "" : "scratch");
    } else if (name && (source->start == 0 || stage_named(file, name) == source->stage)) {
        buffer_printf(out, "%s", name); /* only a FROM begins with its source */
    } else {
        for (size_t i = 0; i < source->stage; i++)
            number += file->stages[i].is_needed;
        buffer_printf(out, "%zu", number);
    }
}

/* `source` is the first that does not belong to an earlier instruction. */
static void format_instruction(const struct dockerfile *file, size_t index, size_t source,
                               struct buffer *out)
{
    const struct instruction *instruction = &file->instructions.items[index];
    size_t done = 0;

    for (const char *letter = instruction->keyword; *letter; letter++)
        buffer_printf(out, "%c", toupper((unsigned char)*letter));
    buffer_printf(out, " ");
    for (; source < file->source_count && file->sources[source].instruction == index; source++) {
        buffer_add(out, instruction->arguments + done, file->sources[source].start - done);
        format_source(file, &file->sources[source], out);
        done = file->sources[source].end;
    }
    buffer_printf(out, "%s\n%s", instruction->arguments + done, instruction->heredocs);
}

static void format_copies(const struct dockerfile *file, struct buffer *out)
{
    for (size_t i = 0; i < file->copies.count; i++)
        buffer_printf(out, "FROM scratch AS " COPY_STAGE "\n%s\n", i, file->copies.items[i]);
}

void dockerfile_format(const struct dockerfile *file, struct buffer *out)
{
    size_t stages = 0, source = 0, counted = out->size;
    unsigned line = 1;

    if (file->instructions.escape != '\\')
        buffer_printf(out, "# escape=%c\n", file->instructions.escape);
    for (size_t i = 0; i < file->instructions.count; i++) {
        bool is_from = equal(file->instructions.items[i].keyword, "from");

        if (is_from && stages++ == 0)
            format_copies(file, out);
        if (stages > 0 && !file->stages[stages - 1].is_needed)
            continue;
        for (; counted < out->size; counted++)
            line += out->data[counted] == '\n';
        for (unsigned blank = line; blank < file->instructions.items[i].line; blank++)
            buffer_add(out, "\n", 1);
        while (source < file->source_count && file->sources[source].instruction < i)
            source++;
        format_instruction(file, i, source, out);
    }
}
