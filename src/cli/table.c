#include "cli/table.h"

#include "base/text.h"

#define TYPED(name, typed, ...) typed
#define HERE(name, summary, ...)                                                                   \
    {TYPED(name __VA_OPT__(, __VA_ARGS__), #name), summary, &name##_command},
#define ELSEWHERE(name, summary, ...) {TYPED(name __VA_OPT__(, __VA_ARGS__), #name), summary},
#define SECTION(title) {nullptr, title},
#ifdef TOOLS_PROGRAM
#define COMMAND ELSEWHERE
#define TOOLS_COMMAND HERE
const char other_program[] = "gpubox";
#else
#define COMMAND HERE
#define TOOLS_COMMAND ELSEWHERE
const char other_program[] = "gpubox-tools";
#endif

const struct entry entries[] = {
#include "cli/commands.def"
    {},
};

const struct entry *take_entry(char ***words)
{
    char **word = *words;

    for (const struct entry *entry = entries; entry->summary && *word; entry++) {
        const char *rest = entry->name ? after_prefix(entry->name, word[0]) : nullptr;

        if (rest && (!*rest || (*rest == ' ' && equal(rest + 1, word[1])))) {
            *words += *rest ? 2 : 1;
            return entry;
        }
    }
    return nullptr;
}
