#include "engine/device_cgroup.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

#define CGROUPS "/sys/fs/cgroup"

constexpr int MAX_PROGRAMS = 64; /* the kernel's limit on one cgroup */
constexpr int MAX_LISTING = 1 << 20;
constexpr int SYSTEMD_SECONDS = 30;

struct grant {
    dev_t *devices;
    size_t count;
    struct strlist properties; /* the same, as systemd takes them */
};

static void grant_clear(struct grant *grant)
{
    free(grant->devices);
    strlist_clear(&grant->properties);
}

/* Where the two are mixed, runtimes use v1. */
static bool is_v1()
{
    struct statfs fs;

    return statfs(CGROUPS, &fs) < 0 || fs.f_type != CGROUP2_SUPER_MAGIC;
}

/* From the top of its hierarchy; "" if it has none. Lines read "ID:CONTROLLERS:PATH". */
static char *cgroup_of(pid_t pid, struct error *err)
{
    autofree char *file = xasprintf("/proc/%d/cgroup", pid);
    const char *middle = is_v1() ? ":devices:" : "::";
    AUTO(buffer) text = {};

    if (file_read(AT_FDCWD, file, MAX_LISTING, &text, err) < 0)
        return nullptr;
    for (char *rest = text.data, *line; (line = next_line(&rest));) {
        const char *path = after_prefix(line + strcspn(line, ":"), middle);
        if (path)
            return xstrdup(path);
    }
    return xstrdup("");
}

/* The kernel wants the rest of the union zero, which only an empty initialiser promises. */
static int bpf(enum bpf_cmd command, union bpf_attr *attributes)
{
    return (int)syscall(SYS_bpf, command, attributes, sizeof *attributes);
}

static void emit(struct buffer *program, uint8_t code, uint8_t to, uint8_t from, int16_t offset,
                 uint32_t value)
{
    struct bpf_insn step = {code, to & 15u, from & 15u, offset, (int32_t)value};

    buffer_add(program, &step, sizeof step);
}

/* Steps that return 1 for our devices, and else fall through with the context still in r1. */
static void emit_grant(struct buffer *program, const struct grant *grant)
{
    const uint8_t load = BPF_LDX | BPF_MEM | BPF_W, unless = BPF_JMP | BPF_JNE | BPF_K;

    for (size_t i = 0; i < grant->count; i++) {
        emit(program, load, BPF_REG_2, BPF_REG_1, offsetof(struct bpf_cgroup_dev_ctx, access_type),
             0);
        emit(program, BPF_ALU | BPF_AND | BPF_K, BPF_REG_2, 0, 0,
             0xffff | BPF_DEVCG_ACC_MKNOD << 16);
        emit(program, unless, BPF_REG_2, 0, 6, BPF_DEVCG_DEV_CHAR);
        emit(program, load, BPF_REG_2, BPF_REG_1, offsetof(struct bpf_cgroup_dev_ctx, major), 0);
        emit(program, unless, BPF_REG_2, 0, 4, major(grant->devices[i]));
        emit(program, load, BPF_REG_2, BPF_REG_1, offsetof(struct bpf_cgroup_dev_ctx, minor), 0);
        emit(program, unless, BPF_REG_2, 0, 2, minor(grant->devices[i]));
        emit(program, BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 1);
        emit(program, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
    }
}

/* The first call gives the size. */
static int read_program(int fd, struct buffer *out)
{
    struct bpf_prog_info info = {};
    union bpf_attr query = {};

    query.info = (typeof(query.info)){(uint32_t)fd, sizeof info, (uintptr_t)&info};
    if (bpf(BPF_OBJ_GET_INFO_BY_FD, &query) < 0)
        return -1;

    uint32_t size = info.xlated_prog_len;
    info = (struct bpf_prog_info){.xlated_prog_len = size,
                                  .xlated_prog_insns = (uintptr_t)buffer_reserve(out, size)};
    if (bpf(BPF_OBJ_GET_INFO_BY_FD, &query) < 0)
        return -1;
    out->size += size;
    return size > 0 && info.xlated_prog_insns ? 0 : (errno = EPERM, -1);
}

/* Every program on a cgroup must allow an access, so each is replaced by one that starts with our
 * steps. The swap is atomic. */
static int widen_program(int cgroup, uint32_t id, uint32_t flags, const struct grant *grant)
{
    AUTO(buffer) steps = {};
    union bpf_attr call = {};

    call.prog_id = id;

    autoclose int old = bpf(BPF_PROG_GET_FD_BY_ID, &call);
    emit_grant(&steps, grant);
    if (old < 0 || read_program(old, &steps) < 0)
        return -1;
    memset(&call, 0, sizeof call);
    call.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    call.insn_cnt = (uint32_t)(steps.size / sizeof(struct bpf_insn));
    call.insns = (uintptr_t)steps.data;
    call.license = (uintptr_t)"Apache-2.0";

    autoclose int wider = bpf(BPF_PROG_LOAD, &call);
    memset(&call, 0, sizeof call);
    call.target_fd = (uint32_t)cgroup;
    call.attach_bpf_fd = (uint32_t)wider;
    call.attach_type = BPF_CGROUP_DEVICE;
    call.attach_flags = flags & BPF_F_ALLOW_MULTI ? flags | BPF_F_REPLACE : flags;
    call.replace_bpf_fd = flags & BPF_F_ALLOW_MULTI ? (uint32_t)old : 0;
    return wider < 0 ? -1 : bpf(BPF_PROG_ATTACH, &call);
}

static int allow_in_v2(const char *path, const struct grant *grant, struct error *err)
{
    autofree char *folder = xasprintf(CGROUPS "%s", path);
    autoclose int cgroup = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    uint32_t ids[MAX_PROGRAMS];
    union bpf_attr call = {};

    call.query.target_fd = (uint32_t)cgroup;
    call.query.attach_type = BPF_CGROUP_DEVICE;
    call.query.prog_ids = (uintptr_t)memset(ids, 0, sizeof ids);
    call.query.prog_cnt = MAX_PROGRAMS;
    if (cgroup < 0 || bpf(BPF_PROG_QUERY, &call) < 0)
        return fail_errno(err, "cannot read the device rules of %s", folder);
    for (uint32_t i = 0; i < call.query.prog_cnt && i < MAX_PROGRAMS; i++)
        if (widen_program(cgroup, ids[i], call.query.attach_flags, grant) < 0)
            return fail_errno(err, "cannot change the device rules of %s", folder);
    return 0;
}

static int allow_in_v1(const char *path, const struct grant *grant, struct error *err)
{
    autofree char *file = xasprintf(CGROUPS "/devices%s/devices.allow", path);

    for (size_t i = 0; i < grant->count; i++) {
        autofree char *rule =
            xasprintf("c %u:%u rw", major(grant->devices[i]), minor(grant->devices[i]));
        if (file_write(AT_FDCWD, file, rule, strlen(rule), 0, err) < 0)
            return -1;
    }
    return 0;
}

/* A unit with no rule on devices may use all, and our first rule would end that. */
static int tell_systemd(const char *unit, const struct grant *grant, struct error *err)
{
    const char *program =
        access("/usr/bin/systemctl", X_OK) == 0 ? "/usr/bin/systemctl" : "/bin/systemctl";
    AUTO(strlist) command = {};
    AUTO(buffer) rules = {};
    AUTO(buffer) output = {};

    if (access("/run/systemd/system", F_OK) < 0)
        return 0;
    if (process_capture(
            (const char *[]){program, "show", "--value", "-pDeviceAllow", "--", unit, nullptr},
            nullptr, SYSTEMD_SECONDS, &rules, err) < 0)
        return -1;
    if (!*trim(rules.data))
        return 0;
    strlist_add(&command, program);
    strlist_split(&command, "set-property --runtime --", " ");
    strlist_add(&command, unit);
    strlist_extend(&command, &grant->properties);

    int status =
        process_capture((const char **)command.items, nullptr, SYSTEMD_SECONDS, &output, err);
    return status <= 0 ? status : fail(err, EIO, "systemctl cannot add the GPUs to %s", unit);
}

static int allow_in(const char *path, const struct grant *grant, struct error *err)
{
    if (ends_with(path, ".scope") && tell_systemd(path_name(path), grant, err) < 0)
        return -1;
    return (is_v1() ? allow_in_v1 : allow_in_v2)(path, grant, err);
}

int device_cgroup_allow(pid_t pid, const struct edit_list *edits, struct error *err)
{
    AUTO(grant) grant = {};
    autofree char *path = cgroup_of(pid, err), *own = cgroup_of(getpid(), err);
    struct stat st;

    for (size_t i = 0; i < edits->count; i++) {
        const struct edit *edit = &edits->items[i];
        if (edit->kind != EDIT_DEVICE || stat(edit->source, &st) < 0 || !S_ISCHR(st.st_mode))
            continue;
        *array_append(grant.devices, grant.count) = st.st_rdev;
        strlist_adopt(&grant.properties, xasprintf("DeviceAllow=%s rw", edit->source));
    }
    if (!path || !own)
        return -1;
    if (!*path || equal(path, own)) /* the engine's own is not ours to widen */
        return 0;

    /* crun puts the process one level below its scope. */
    autofree char *parent = path_parent(path);
    if (ends_with(path, ".scope/container") && allow_in(parent, &grant, err) < 0)
        return -1;
    return allow_in(path, &grant, err);
}
