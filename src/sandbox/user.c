#include "sandbox/user.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

constexpr int MAX_DATABASE = 16 << 20;
constexpr int MAX_ID = INT32_MAX;
/* The fields of /etc/passwd. Those of /etc/group are the same up to the id. */
constexpr int FIELD_NAME = 0;
constexpr int FIELD_ID = 2;
constexpr int FIELD_GROUP = 3;
constexpr int FIELD_HOME = 5;
constexpr int FIELD_COUNT = 7;

/* /etc/passwd or /etc/group, and one line of it. */
struct database {
    const char *path;
    struct buffer text;
    bool replaceable; /* it was read, or is absent */
    char *line;       /* Null if none matched */
    char *fields[FIELD_COUNT];
    uint64_t id;
};

static void database_clear(struct database *database)
{
    buffer_clear(&database->text);
    free(database->line);
}

/* Looks for a number, or else a name. Returns false if that gives no id. */
static bool look_up(struct database *database, const struct tree *image, const char *wanted)
{
    bool numeric = parse_number(wanted, MAX_ID, &database->id);
    struct error problem;
    uint64_t id;

    database->replaceable =
        tree_read(image, database->path, MAX_DATABASE, &database->text, &problem) == 0 ||
        problem.code == ENOENT;

    autofree char *copy = xstrdup(database->text.size ? database->text.data : "");
    for (char *rest = copy, *line; (line = next_line(&rest));) {
        char *cursor = database->line = xstrdup(line);

        for (size_t i = 0; i < FIELD_COUNT; i++)
            database->fields[i] = strsep(&cursor, ":");
        if (database->fields[FIELD_ID] && parse_number(database->fields[FIELD_ID], MAX_ID, &id) &&
            (numeric ? id == database->id : equal(database->fields[FIELD_NAME], wanted))) {
            database->id = id;
            return true;
        }
        free(take_pointer(database->line));
    }
    memset(database->fields, 0, sizeof database->fields);
    return numeric || equal(wanted, "root");
}

/* Python's getpass.getuser(), and with it torch.compile, fail for an id with no entry. */
static void add_entry(struct sandbox *sandbox, struct database *database, const char *rest)
{
    struct buffer *text = &database->text;

    if (database->line || !database->replaceable)
        return;
    if (text->size > 0 && text->data[text->size - 1] != '\n')
        buffer_add(text, "\n", 1);
    if (database->id == 0)
        buffer_printf(text, "root:x:0:%s\n", rest);
    else
        buffer_printf(text, "user%u:x:%u:%s\n", (unsigned)database->id, (unsigned)database->id,
                      rest);
    edit_add_file(&sandbox->edits, database->path, text->data, text->size);
}

int sandbox_set_user(struct sandbox *sandbox, const char *text, struct error *err)
{
    autofree char *copy = xstrdup(text ? text : "");
    char *group_name = copy, *user_name = strsep(&group_name, ":");
    AUTO(database) users = {"/etc/passwd"};
    AUTO(database) groups = {"/etc/group"};

    if (!look_up(&users, sandbox->image, *user_name ? user_name : "0"))
        return fail(err, ENOENT, "the image's /etc/passwd has no user '%s'", user_name);

    const char *group = is_empty(group_name) ? users.fields[FIELD_GROUP] : group_name;
    if (!look_up(&groups, sandbox->image, is_empty(group) ? "0" : group))
        return fail(err, ENOENT, "the image's /etc/group has no group '%s'", group);
    sandbox->uid = (uid_t)users.id;
    sandbox->gid = (gid_t)groups.id;

    const char *home = is_empty(users.fields[FIELD_HOME]) ? "/" : users.fields[FIELD_HOME];
    if (!env_get(&sandbox->env, "HOME"))
        env_set(&sandbox->env, "HOME", home);

    autofree char *rest = xasprintf("%u::/:/bin/sh", sandbox->gid);
    add_entry(sandbox, &users, rest);
    add_entry(sandbox, &groups, "");
    return 0;
}
