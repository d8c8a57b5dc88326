#include "sandbox/mounter.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/tree.h"
#include "sandbox/generated.h"

struct label name_in(int dir, const char *name)
{
    struct label label;

    snprintf(label.text, sizeof label.text, "%d%s%s", dir, *name ? "/" : "", name);
    return label;
}

int mount_in(int root, const char *source, const char *path, const char *type, unsigned long flags,
             const char *options)
{
    autoclose int target = open_in_root(root, path, O_PATH, 0);

    return target < 0 ? -1 : mount(source, name_in(target, "").text, type, flags, options);
}

int bind_in(int root, const char *source, const char *path)
{
    return mount_in(root, source, path, nullptr, MS_BIND | MS_REC, nullptr);
}

static int set_attributes(int root, const char *path, unsigned flags, struct mount_attr attributes)
{
    autoclose int target = open_in_root(root, path, O_PATH, 0);

    return (int)syscall(SYS_mount_setattr, target, "", AT_EMPTY_PATH | flags, &attributes,
                        sizeof attributes);
}

int restrict_in(int root, const char *path, uint64_t attributes)
{
    return set_attributes(root, path, AT_RECURSIVE, (struct mount_attr){.attr_set = attributes});
}

int unlock_in(int root, const char *path)
{
    return set_attributes(root, path, 0, (struct mount_attr){.attr_clr = MOUNT_ATTR_RDONLY});
}

int make_place(int root, const char *path, const struct edit *edit)
{
    autoclose int existing = open_in_root(root, path, O_PATH, 0);

    if (existing >= 0 || errno != ENOENT)
        return existing < 0 ? -1 : 0;

    autofree char *parent_path = path_parent(path);
    if (make_place(root, parent_path, &(struct edit){EDIT_DIRECTORY}) < 0)
        return -1;

    autoclose int parent = open_in_root(root, parent_path, O_PATH, 0);
    return make_edit(parent, path_name(path), edit);
}

int mount_edit(int root, const struct edit *edit)
{
    if (edit->kind != EDIT_DEVICE && edit->kind != EDIT_BIND && edit->kind != EDIT_BIND_SHARED)
        return 0;
    if (bind_in(root, edit->source, edit->path) < 0)
        return -1;
    if (edit->kind != EDIT_BIND_SHARED)
        return 0;
    return restrict_in(root, edit->path, MOUNT_ATTR_NOEXEC | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
}
