#include "unit.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "selftest/number.h"
#include "selftest/protocol.h"
#include "selftest/ratings.h"
#include "selftest/results.h"

/* Within 1% of what NVIDIA's data sheets give, at the clocks that they name. */
TEST(ratings_agree_with_the_data_sheets)
{
    static const struct {
        const char *name;
        int sm, processors, megahertz, memory_megahertz, bits;
        double gigabytes, single, half; /* a second; the last two in 10^12 */
    } cards[] = {
        {"GeForce GTX 980", 52, 16, 1216, 3505, 256, 224, 4.98, NAN},
        {"Tesla P100-SXM2-16GB", 60, 56, 1480, 715, 4096, 732, 10.6, NAN},
        {"Tesla V100-SXM2-32GB", 70, 80, 1530, 877, 4096, 900, 15.7, 125},
        {"Tesla T4", 75, 40, 1590, 5001, 256, 320, 8.1, 65},
        {"NVIDIA A100-SXM4-40GB", 80, 108, 1410, 1215, 5120, 1555, 19.5, 312},
        {"NVIDIA GeForce RTX 3090", 86, 82, 1695, 9751, 384, 936, 35.6, 71},
        {"NVIDIA GeForce RTX 4090", 89, 128, 2520, 10501, 384, 1008, 82.6, 165.2},
        {"NVIDIA L40S", 89, 142, 2520, 9001, 384, 864, 91.6, 366},
        {"NVIDIA GeForce RTX 5090", 120, 170, 2407, 14001, 512, 1792, 104.8, 209.5},
    };

    for (size_t i = 0; i < LENGTH(cards); i++) {
        autojson json_object *gpu = json_object_new_object();

        json_set_string(gpu, "name", cards[i].name);
        json_set_int(gpu, "major", cards[i].sm / 10);
        json_set_int(gpu, "minor", cards[i].sm % 10);
        json_set_int(gpu, "multiProcessorCount", cards[i].processors);
        json_set_int(gpu, "clockRate", cards[i].megahertz * 1000);
        json_set_int(gpu, "memoryClockRate", cards[i].memory_megahertz * 1000);
        json_set_int(gpu, "memoryBusWidth", cards[i].bits);
        assert_true(fabs(rated_memory(gpu) / 1e9 / cards[i].gigabytes - 1) < 0.01);
        assert_true(fabs(rated_single(gpu) / 1e12 / cards[i].single - 1) < 0.01);
        assert_true(isnan(cards[i].half) ? isnan(rated_half(gpu))
                                         : fabs(rated_half(gpu) / 1e12 / cards[i].half - 1) < 0.01);
    }
}

TEST(transports_are_read_from_the_log)
{
    static const struct {
        const char *text, *way;
        bool has_gpudirect;
    } cases[] = {
        {"Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read", "P2P"},
        {"Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer", "P2P"},
        {"Channel 01 : 0[0] -> 1[1] via SHM/direct/direct", "SHM"},
        {"Channel 00/0 : 1[0] -> 0[0] [receive] via NET/Socket/0", "NET/Socket"},
        {"Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/3(2)/GDRDMA", "NET/IB", true},
        {"Channel 00/0 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/0/GDRDMA", "NET/AWS Libfabric",
         true},
        {"CollNet 00/0 : 3 [send] via COLLNET/SHARP/0/GDRDMA", "COLLNET/SHARP", true},
        {"GPU 0 / HCA 1 connected via C2C link", ""},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(transport) transport = {};
        autofree char *line = xasprintf("node:7:9 [0] NCCL INFO %s", cases[i].text);

        assert_true(transport_read(&transport, line) && transport_read(&transport, line));

        autofree char *ways = strlist_join(&transport.ways, ",");
        assert_string_equal(ways, cases[i].way);
        assert_int_equal(transport.has_gpudirect, cases[i].has_gpudirect);
    }
}

#define RECORD(event, rest) RECORD_MARK "{\"event\":\"" event "\"" rest "}"

static const char *const lines[] = {
    RECORD("gpu", ",\"gpu\":0,\"major\":9,\"minor\":0,\"address\":\"0\",\"maxLinkGeneration\":5"),
    RECORD("plan", ",\"part\":\"allreduce\""),
    RECORD("plan", ",\"part\":\"bandwidth\",\"gpu\":0"),
    RECORD("shared", ",\"gpu\":0"),
    RECORD("figure", ",\"name\":\"pinned-to-host\",\"gpu\":0,\"value\":5e10,\"linkGeneration\":4,"
                     "\"linkWidth\":16"),
    RECORD("figure", ",\"name\":\"allreduce-bus\",\"value\":1,\"bytes\":99999999,\"nvlinks\":2"),
    RECORD("figure", ",\"name\":\"throttled\",\"value\":1,\"throttles\":64"),
    RECORD("row", ",\"count\":2,\"ranks\":2,\"seconds\":0"),
    RECORD("note", ",\"text\":\"x\""),
    RECORD("end", ",\"status\":\"passed\""),
    RECORD("done", ""),
    "a NCCL INFO Channel 00 : 0 -> 1 via NET/IB/0",
    "a NCCL WARN b",
};

/* An image's libraries share the worker's stdout, so any line may come at any time. */
TEST(whatever_a_worker_prints_every_test_gets_a_status)
{
    AUTO(exam) exam = {};
    struct error err;
    uint64_t seed = 1;

    assert_int_equal(exam_begin(&exam, ".", false, &err), 0);
    for (int round = 0; round < 2000; round++) {
        AUTO(results) results = {};

        results_begin(&results, &exam, (struct listener){});
        for (int i = 0; i < 20; i++) {
            autofree char *line = xstrdup(lines[random_below(&seed, LENGTH(lines))]);

            if (random_below(&seed, 3) == 0)
                line[random_below(&seed, strlen(line))] = "09e-\"/ "[random_below(&seed, 8)];
            results_read(&results, line);
        }
        results_break_off(&results, "it hangs");
        assert_string_equal(results_verdict(&results), "failed");
        assert_int_equal(results_count(&results, "passed") + results_count(&results, "slow") +
                             results_count(&results, "failed") + results_count(&results, "skipped"),
                         json_length(results.tests));

        const char *text = json_compact(results.tests);
        autojson json_object *again = json_parse(text, strlen(text), "the tests", &err);
        assert_non_null(again);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ratings_agree_with_the_data_sheets),
        cmocka_unit_test(transports_are_read_from_the_log),
        cmocka_unit_test(whatever_a_worker_prints_every_test_gets_a_status),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
