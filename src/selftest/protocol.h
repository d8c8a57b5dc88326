/* What passes between `gpubox selftest`, which judges, and gpubox-selftest, which measures.
 *
 * The worker takes NAME=VALUE arguments (worker/settings.h). It prints records, each a line with
 * RECORD_MARK and a JSON object. Any other line is from a library. A record's "event" is one of:
 *
 *     start      the worker runs
 *     error      it cannot use CUDA: "reason"
 *     gpu        the facts about one GPU
 *     plan       a test that is to come: "part", and "gpu" unless it takes all GPUs
 *     shared     somebody else uses this "gpu", and the test goes on
 *     figure     a measurement: "name", "gpu", "value" in base units, and what the sensors said
 *     omitted    one that cannot be made: "name", "reason"
 *     note       "text" for the user
 *     waiting    a sign of life; until the next record it waits for "text", or else for the GPU
 *     row        a line of the all-reduce's table
 *     progress   a burn's state on one GPU
 *     end        the "status" and "reason" of the first test that has not ended yet
 *     done       all tests have ended
 */
#pragma once

#define RECORD_MARK "gpubox-selftest: "

/* In the order in which they run. */
#define DEFAULT_PARTS "device context bandwidth streams matmul memory allreduce"
