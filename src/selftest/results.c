#include "selftest/results.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "selftest/number.h"
#include "selftest/protocol.h"
#include "selftest/ratings.h"

void results_begin(struct results *results, struct exam *exam, struct listener listener)
{
    *results = (struct results){exam, listener, json_object_new_array(), json_object_new_array()};
}

void results_clear(struct results *results)
{
    json_object_put(results->gpus);
    json_object_put(results->tests);
    free(results->error);
    transport_clear(&results->transport);
    *results = (struct results){};
}

json_object *results_gpu(const struct results *results, json_object *about)
{
    for (size_t i = 0; i < json_length(results->gpus); i++) {
        json_object *gpu = json_object_array_get_idx(results->gpus, i);

        if (number_of(gpu, "gpu") == number_of(about, "gpu"))
            return gpu;
    }
    return nullptr;
}

/* Null after the last. */
static json_object *current_test(const struct results *results)
{
    return json_object_array_get_idx(results->tests, results->ended);
}

/* Takes `item`. */
static void add_to_test(struct results *results, const char *key, json_object *item)
{
    json_object *list = json_get(current_test(results), key, json_type_array);

    if (list && item)
        json_object_array_add(list, item);
    else
        json_object_put(item);
}

static void take_gpu(struct results *results, json_object *record)
{
    set_number(record, "cores",
               cores_per_processor(record) * number_of(record, "multiProcessorCount"));
    json_set_flag(record, "shared", false);
    json_object_array_add(results->gpus, json_object_get(record));
}

static void take_plan(struct results *results, json_object *record)
{
    const char *part = json_get_string(record, "part");
    json_object *test = json_object_new_object();

    json_set_string(test, "part", part ? part : "");
    set_number(test, "gpu", number_of(record, "gpu"));
    json_set_string(test, "status", nullptr);
    json_set_string(test, "reason", nullptr);
    json_object_object_add(test, "figures", json_object_new_array());
    json_object_object_add(test, "notes", json_object_new_array());
    if (equal(part, "allreduce"))
        json_object_object_add(test, "rows", json_object_new_array());
    json_object_array_add(results->tests, test);
    results->test_began = clock_now();
}

static void take_figure(struct results *results, json_object *record)
{
    add_to_test(results, "figures",
                judge_figure(&(struct evidence){results->exam, results_gpu(results, record), record,
                                                &results->transport, &results->history}));
}

/* As nccl-tests reckons them. */
static json_object *describe_way(json_object *record, const char *time, const char *wrong)
{
    double ranks = number_of(record, "ranks"), seconds = number_of(record, time);
    double speed = number_of(record, "count") * sizeof(float) / seconds;
    json_object *way = json_object_new_object();

    set_number(way, "time", seconds);
    set_number(way, "algbw", speed);
    set_number(way, "busbw", speed * 2 * (ranks - 1) / ranks);
    set_number(way, "wrong", number_of(record, wrong));
    return way;
}

static void take_row(struct results *results, json_object *record)
{
    json_object *row = json_object_new_object();

    set_number(row, "size", number_of(record, "count") * sizeof(float));
    set_number(row, "count", number_of(record, "count"));
    json_object_object_add(row, "outOfPlace", describe_way(record, "seconds", "wrong"));
    json_object_object_add(row, "inPlace", describe_way(record, "secondsInPlace", "wrongInPlace"));
    add_to_test(results, "rows", row);
    if (current_test(results))
        set_number(current_test(results), "ranks", number_of(record, "ranks"));
}

static bool has_low_figure(json_object *test)
{
    json_object *figures = json_get(test, "figures", json_type_array);

    for (size_t i = 0; i < json_length(figures); i++)
        if (json_get_flag(json_object_array_get_idx(figures, i), "low"))
            return true;
    return false;
}

static void end_test(struct results *results, const char *status, const char *reason)
{
    const struct transport *transport = &results->transport;
    json_object *test = current_test(results);

    if (!test)
        return;
    if (!is_one_of(status, "passed skipped"))
        status = "failed";
    if (json_get(test, "rows", json_type_array)) {
        json_set_strings(test, "transports", &transport->ways);
        json_set_flag(test, "gpuDirectRdma", transport->has_gpudirect);
        if (reason && transport->warning && equal(status, "failed"))
            reason = say(results->exam, "%s; NCCL warned: %s", reason, transport->warning);
    }
    json_set_string(test, "status",
                    equal(status, "passed") && has_low_figure(test) ? "slow" : status);
    json_set_string(test, "reason", reason);
    set_number(test, "seconds", clock_now() - results->test_began);
    results->test_began = clock_now();
    results->ended++;
    results->history = (struct history){};
    if (results->listener.test_ended)
        results->listener.test_ended(results, test, results->listener.context);
}

static void set_error(struct results *results, const char *reason)
{
    if (!results->error)
        results->error = xstrdup(reason ? reason : "the worker failed");
}

static void take_record(struct results *results, const char *event, json_object *record)
{
    const char *reason = json_get_string(record, "reason"), *text = json_get_string(record, "text");

    results->has_started = true;
    results->wait = equal(event, "waiting") && text ? say(results->exam, "%s", text) : nullptr;
    if (equal(event, "error"))
        set_error(results, reason);
    else if (equal(event, "gpu"))
        take_gpu(results, record);
    else if (equal(event, "plan"))
        take_plan(results, record);
    else if (equal(event, "shared") && results_gpu(results, record))
        json_set_flag(results_gpu(results, record), "shared", true);
    else if (is_one_of(event, "figure omitted"))
        take_figure(results, record);
    else if (equal(event, "note") && text)
        add_to_test(results, "notes", json_object_new_string(text));
    else if (equal(event, "row"))
        take_row(results, record);
    else if (equal(event, "progress") && results->listener.burn_went_on)
        results->listener.burn_went_on(record, results->listener.context);
    else if (equal(event, "end"))
        end_test(results, json_get_string(record, "status"), reason);
    else if (equal(event, "done"))
        results->is_done = !current_test(results);
}

bool results_read(struct results *results, const char *line)
{
    const char *text = after_prefix(line, RECORD_MARK);
    struct error ignored;
    autojson json_object *record = text ? json_parse(text, strlen(text), "", &ignored) : nullptr;
    autojson json_object *event = json_object_get(json_get(record, "event", json_type_string));

    if (event) {
        json_object_object_del(record, "event");
        take_record(results, json_object_get_string(event), record);
    } else if (*line) {
        bool is_nccl = transport_read(&results->transport, line);

        if (results->listener.library_spoke)
            results->listener.library_spoke(line, is_nccl, results->listener.context);
    }
    return event;
}

void results_break_off(struct results *results, const char *reason)
{
    if (!current_test(results))
        set_error(results, reason);
    end_test(results, "failed", reason);
    while (current_test(results))
        end_test(results, "skipped", "an earlier test did not end");
}

size_t results_count(const struct results *results, const char *status)
{
    size_t count = 0;

    for (size_t i = 0; i < json_length(results->tests); i++)
        count +=
            equal(json_get_string(json_object_array_get_idx(results->tests, i), "status"), status);
    return count;
}

/* `device` passes on a GPU that is too busy for any other test. */
static bool has_run_only_device(const struct results *results)
{
    for (size_t i = 0; i < json_length(results->tests); i++) {
        json_object *test = json_object_array_get_idx(results->tests, i);

        if (equal(json_get_string(test, "status"), "passed") &&
            !equal(json_get_string(test, "part"), "device"))
            return false;
    }
    return true;
}

const char *results_verdict(const struct results *results)
{
    if (results->error || results_count(results, "failed") > 0)
        return "failed";
    if (results_count(results, "slow") > 0)
        return "slow";
    if (results_count(results, "skipped") > 0 && has_run_only_device(results))
        return "skipped";
    return results_count(results, "passed") > 0 ? "passed" : "skipped";
}
