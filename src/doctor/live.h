/* Facts that are not files. On this machine they are probed, once each; a bundle has them as they
 * were then; and of any other sysroot we know only what does not depend on its being real. */
#pragma once

#include "doctor/exam.h"

/* One of the caller's variables. Null if it is not set. */
const char *live_variable(struct exam *exam, const char *name);

struct node {
    mode_t mode; /* 0 if there is none */
    unsigned group, major, minor;
    enum {
        ACCESS_UNKNOWN,
        ACCESS_GRANTED,
        ACCESS_DENIED
    } access;
};
struct node live_node(struct exam *exam, const char *path);

/* "path", "free" in bytes, and "problem" if it cannot be a store. */
json_object *live_store(struct exam *exam);
/* Why a user namespace with a mount in it could not be made, or null. */
const char *live_namespace_problem(struct exam *exam);
/* Calls cuInit in another process: "code", "devices" and "version", or "error" and "hangs". Null
 * where nothing may be loaded. */
json_object *live_cuda(struct exam *exam);
/* Whether reading the driver's files in /proc and /sys blocks. */
bool live_is_stuck(struct exam *exam);
