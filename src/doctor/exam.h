/* An examination of one host: the facts that several rules share, and ways to look up others.
 *
 * What is absent or unreadable is unknown, not a fault. Every string lasts as long as the exam. */
#pragma once

#include "base/toml.h"
#include "doctor/report.h"
#include "host/driver.h"
#include "host/gpus.h"

#define PCI "/sys/bus/pci/devices"
/* In a bundle: the facts that are not files. */
#define LIVE_FACTS "/gpubox-facts.json"

/* An NVIDIA display controller on the PCI bus. */
struct card {
    const char *address;
    const char *name;   /* "the NVIDIA H100 at 0000:3b:00.0" */
    unsigned sm;        /* 0 if unknown */
    const char *holder; /* its driver: "" for none, null if unknown */
    bool is_asleep;
    const struct gpu *gpu; /* Null unless NVIDIA's module has it */
    bool is_excluded;      /* by NVreg_ExcludedGpus */
};

/* A kernel module on the disk. */
struct module {
    const char *path; /* Null if there is none */
    const char *name; /* for modprobe */
    bool is_unlisted; /* in modules.dep */
    /* Null if unknown. */
    const char *version, *licence, *built_for;
};

struct process {
    const char *pid;
    char **arguments;
    double started;   /* 0 if unknown */
    bool is_rootless; /* it runs in an ordinary user's namespace */
};

struct exam {
    struct report report;
    struct host host;
    json_object *live; /* see live.h */
    struct strlist unread;
    bool is_stuck; /* the driver's files do not answer, and have not been read */

    const struct distribution *distribution;
    const char *kernel, *next_kernel;  /* releases; null if unknown */
    char **command_line, **kernel_log; /* the log's lines about the GPU */
    bool is_wsl, is_container;

    bool knows_pci;
    struct card *cards;
    size_t card_count, switch_count;

    struct gpu_list gpus;
    bool is_loaded;
    struct module module; /* for the running kernel */
    const char *version;  /* of the loaded module, or else the one on the disk, or null */
    const char *flavour;  /* "open", "closed" or null, likewise */

    const char *library_version; /* that one if its libraries are there, or else theirs, or null */
    struct driver driver;        /* of that version */

    json_object *pids;    /* by the name of the process, for the few that we look for */
    json_object *scratch; /* for what rules about one subject share */
};

int exam_begin(struct exam *exam, const char *sysroot, bool records, struct error *err);
void exam_clear(struct exam *exam);

/* The text that a function's own `format` and arguments make. */
#define FORMATTED(exam)                                                                            \
    ({                                                                                             \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        char *formatted = pool_vprintf(&(exam)->report.pool, format, args);                        \
        va_end(args);                                                                              \
        formatted;                                                                                 \
    })

char *say(struct exam *exam, const char *format, ...) PRINTF_LIKE(2);
char **split(struct exam *exam, const char *text, const char *separators);
/* With spaces between them. */
char *joined(struct exam *exam, const struct strlist *words);
bool has_word(char **words, const char *word);
/* The first of `lines` that holds `text`, or null. */
const char *line_with(char **lines, const char *text);

/* These take a path on the host. */
bool exists(struct exam *exam, const char *format, ...) PRINTF_LIKE(2);
/* Trimmed; null if unknown. */
char *text_of(struct exam *exam, const char *format, ...) PRINTF_LIKE(2);
/* Decimal, or hex after 0x; -1 if unknown. */
long long number_in(struct exam *exam, const char *format, ...) PRINTF_LIKE(2);
char **names_in(struct exam *exam, const char *format, ...) PRINTF_LIKE(2);
/* With no links in it; null if it leads nowhere. */
char *real_path(struct exam *exam, const char *format, ...) PRINTF_LIKE(2);
/* A link's text, or null. */
char *link_text(struct exam *exam, const char *format, ...) PRINTF_LIKE(2);

/* Reads a file that may hold secrets, and so does not go into a bundle. The caller puts there what
 * matters of it, with host_record(). */
bool read_private(struct exam *exam, const char *path, struct buffer *out);
/* The lines of such a file that hold any of `words`, which have '|' between them. Only those lines
 * go into a bundle. Null if the file is unknown. */
char **lines_about(struct exam *exam, const char *path, const char *words);

/* The value of NAME= on the kernel's command line, or null. */
const char *boot_option(struct exam *exam, const char *name);
/* A program's path, looked for where a daemon would; or null. */
const char *program_path(struct exam *exam, const char *name);
/* False if no process has that name, which must be one that processes.c lists. */
bool find_process(struct exam *exam, const char *name, struct process *process);
/* Whether a file has changed since the process started. */
bool is_newer_than_process(struct exam *exam, const struct process *process, const char *path);
/* The version of an installed Debian package, or null. */
const char *package_version(struct exam *exam, const char *name);
