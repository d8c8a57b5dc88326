/* What a shell offers for the word that is being typed. With nothing from here, it offers files. */
#include <ctype.h>
#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/listing.h"
#include "cli/table.h"
#include "store/place.h"
#include "store/volume.h"

static void offer(const char *typed, const char *word, const char *description)
{
    if (after_prefix(word, typed))
        printf("%s%s%s\n", word, description ? "\t" : "", description ? description : "");
}

static void offer_each(const char *typed, const struct strlist *words)
{
    for (size_t i = 0; i < words->count; i++)
        offer(typed, words->items[i], nullptr);
}

/* `first` is null, or the first word of commands that have two. */
static void offer_commands(const char *first, const char *typed)
{
    autofree char *start = first ? xasprintf("%s ", first) : xstrdup("");
    AUTO(strlist) offered = {};

    for (const struct entry *entry = entries; entry->summary; entry++) {
        const char *rest = entry->name ? after_prefix(entry->name, start) : nullptr;
        autofree char *word = rest ? xstrndup(rest, strcspn(rest, " ")) : nullptr;

        if (!word || strlist_contains(&offered, word))
            continue;
        offer(typed, word, strchr(rest, ' ') ? nullptr : entry->summary);
        strlist_add(&offered, word);
    }
}

static void offer_options(const struct command *command, const char *typed)
{
    for (const struct option_spec *spec = command->options; spec && spec->name; spec++) {
        autofree char *word = xasprintf("--%s", spec->name);

        if (!spec->refused)
            offer(typed, word, spec->help);
    }
    offer(typed, "--help", nullptr);
}

static void offer_images(const struct listing *listing, const char *typed)
{
    for (size_t i = 0; i < listing->names.count; i++)
        if (!reference_is_digest(&listing->names.items[i].reference))
            offer(typed, reference_short(&listing->names.items[i].reference).text, nullptr);
}

/* The usage says what kind of thing the operands are. */
static void offer_operands(const struct entry *entry, const char *typed)
{
    const char *usage = entry->command->usage ? entry->command->usage : "";
    autofree char *kind = xstrndup(usage + (*usage == '['), strcspn(usage + (*usage == '['), " ]"));
    AUTO(listing) own = {};
    AUTO(listing) shared = {};
    AUTO(strlist) words = {};
    struct error ignored;
    autofree char *store = store_choose_path(&(bool){}, &ignored);

    if (islower((unsigned char)*kind))
        strlist_split(&words, usage, "|");
    else if (store && access(store, F_OK) == 0) /* a tab makes none */
        listing_open(&own, 0, &ignored);
    for (size_t i = 0; i < words.count; i++) /* as in "authorize DEVICE" */
        words.items[i][strcspn(words.items[i], " ")] = '\0';
    for (size_t i = 0; strstr(kind, "CONTAINER") && i < own.containers.count; i++)
        offer(typed, container_name(&own.containers.items[i]),
              json_get_string(own.containers.items[i].settings, "image"));
    if (after_prefix(kind, "IMAGE") && listing_open_shared(&shared, &ignored) == 0) {
        offer_images(&own, typed);
        offer_images(&shared, typed);
    }

    autofree char *volumes = own.store.path && after_prefix(entry->name, "volume ")
                                 ? volume_folder(&own.store, &ignored)
                                 : nullptr;
    if (volumes)
        directory_list(AT_FDCWD, volumes, &words, &ignored);
    offer_each(typed, &words);
}

void print_completions(const struct entry *entry, char **words)
{
    AUTO(strlist) before = {};
    AUTO(arguments) args = {};
    struct error problem = {};

    for (; words[0] && words[1]; words++)
        strlist_add(&before, *words);

    const char *typed = *words ? *words : "";
    if (!entry && before.count <= 1)
        offer_commands(before.count && !equal(*before.items, "help") ? *before.items : nullptr,
                       typed);
    if (!entry)
        return;

    struct command lenient = *entry->command;
    lenient.min_operands = 0;
    if (arguments_parse(&lenient, before.count ? before.items : (char *[]){nullptr}, &args,
                        &problem) != 0 ||
        (lenient.command_after && args.operands.count >= lenient.command_after))
        return; /* an option's value comes next, or the container's command */
    if (*typed == '-')
        offer_options(&lenient, typed);
    else if (args.operands.count < lenient.max_operands)
        offer_operands(entry, typed);
}
