#include "setup/screens.h"

char **drm_nodes_of(struct exam *exam, const char *address)
{
    struct strlist nodes = {};

    FOR_EACH (name, names_in(exam, PCI "/%s/drm", address))
        if (after_prefix(name, "card") || after_prefix(name, "renderD"))
            strlist_add(&nodes, name);
    return pool_keep_list(&exam->report.pool, &nodes);
}

const char *screen_node(struct exam *exam, const char *address)
{
    return line_with(drm_nodes_of(exam, address), "card");
}

char **outputs_of(struct exam *exam, const struct card *card)
{
    const char *node = screen_node(exam, card->address);
    const char *folder = say(exam, PCI "/%s/drm/%s", card->address, node ? node : "card");
    struct strlist paths = {};

    FOR_EACH (name, names_in(exam, "%s", folder))
        if (after_prefix(name, "card"))
            strlist_adopt(&paths, xasprintf("%s/%s/status", folder, name));
    return pool_keep_list(&exam->report.pool, &paths);
}

bool has_screen(struct exam *exam, const struct card *card)
{
    FOR_EACH (output, outputs_of(exam, card))
        if (equal(text_of(exam, "%s", output), "connected"))
            return true;
    return false;
}
