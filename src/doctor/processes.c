/* The few daemons that rules ask about. No other process gets into a bundle. */
#include <ctype.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "doctor/exam.h"

/* As /proc cuts them, to 15 characters. */
#define DAEMONS "containerd crio dockerd nv-fabricmanage nvidia-persiste"
/* Their other options may hold a proxy's password. */
#define OPTIONS "--add-runtime --config-file --default-runtime --exec-opt"

static void list_daemons(struct exam *exam)
{
    struct host unrecorded = exam->host;
    AUTO(strlist) pids = {};

    unrecorded.record = nullptr;
    exam->pids = json_object_new_object();
    host_list(&unrecorded, "/proc", &pids);
    for (size_t i = 0; i < pids.count; i++) {
        autofree char *path = xasprintf("/proc/%s/comm", pids.items[i]);
        autofree char *name = isdigit(*pids.items[i]) ? host_text(&unrecorded, path) : nullptr;

        if (name && strlen(name) > 15)
            name[15] = '\0';
        if (is_one_of(name, DAEMONS) && !json_get_string(exam->pids, name) &&
            exists(exam, "%s", path))
            json_set_string(exam->pids, text_of(exam, "%s", path) ? name : "", pids.items[i]);
    }
}

/* The program, and then OPTION=VALUE for the options that matter. */
static char **read_arguments(struct exam *exam, const char *pid)
{
    const char *path = say(exam, "/proc/%s/cmdline", pid);
    struct strlist words = {};
    AUTO(buffer) text = {};
    AUTO(buffer) kept = {};

    read_private(exam, path, &text);
    for (size_t at = 0; at < text.size; at += strlen(text.data + at) + 1) {
        const char *word = text.data + at;
        autofree char *option = xstrndup(word, strcspn(word, "="));

        if (is_one_of(word, OPTIONS) && at + strlen(word) + 1 < text.size)
            strlist_adopt(&words, xasprintf("%s=%s", word, word + strlen(word) + 1));
        else if (at == 0 || is_one_of(option, OPTIONS))
            strlist_add(&words, word);
    }
    for (size_t i = 0; i < words.count; i++)
        buffer_add(&kept, words.items[i], strlen(words.items[i]) + 1);
    host_record(&exam->host, path, kept.data, kept.size);
    return pool_keep_list(&exam->report.pool, &words);
}

static double read_start(struct exam *exam, const char *pid)
{
    constexpr int START_FIELD = 20; /* after the name */
    const char *boot = line_with(lines_about(exam, "/proc/stat", "btime"), "btime");
    const char *stat = text_of(exam, "/proc/%s/stat", pid);
    char **fields = split(exam, stat ? strrchr(stat, ')') : nullptr, " ");

    for (size_t i = 0; i <= START_FIELD; i++)
        if (!fields[i] || !boot)
            return 0;
    return strtod(boot + strlen("btime"), nullptr) +
           strtod(fields[START_FIELD], nullptr) / (double)sysconf(_SC_CLK_TCK);
}

/* A line of the map has an id inside, the id outside, and a count. */
static bool is_rootless(struct exam *exam, const char *pid)
{
    const char *map = text_of(exam, "/proc/%s/uid_map", pid);
    char **ids = split(exam, map, " \n");

    return ids[0] && ids[1] && !equal(ids[1], "0") &&
           !equal(map, text_of(exam, "/proc/self/uid_map"));
}

bool find_process(struct exam *exam, const char *name, struct process *process)
{
    if (!exam->pids)
        list_daemons(exam);

    const char *pid = json_get_string(exam->pids, say(exam, "%.15s", name));
    *process = (struct process){pid, pid ? read_arguments(exam, pid) : split(exam, nullptr, ""),
                                pid ? read_start(exam, pid) : 0, pid && is_rootless(exam, pid)};
    return pid;
}

bool is_newer_than_process(struct exam *exam, const struct process *process, const char *path)
{
    struct stat st;

    return process->started > 0 && host_stat(&exam->host, path, &st) &&
           (double)st.st_mtime > process->started + 1;
}
