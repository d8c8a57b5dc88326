#include "unit.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"

TEST(sizes_are_read_as_docker_reads_them)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"0", 0},          {"512b", 512},        {"64k", 65536},
                 {"1.5G", 3 << 29}, {"8GiB", 8ULL << 30}, {"2 gb", 2ULL << 30}};
    static const char *const bad[] = {"", "g", "-1", "1e3", "0x10", "1.2.3", "8gg", "9999999p"};
    uint64_t bytes;

    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(parse_size(cases[i].text, &bytes));
        assert_int_equal(bytes, cases[i].bytes);
    }
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(parse_size(bad[i], &bytes));
}

TEST(numbers_round_trip_up_to_their_limit)
{
    uint64_t seed = 1, parsed;

    for (int i = 0; i < 10000; i++) {
        uint64_t value = random_next(&seed) >> random_below(&seed, 64) | 1;
        char text[32];

        snprintf(text, sizeof text, "%" PRIu64, value);
        assert_true(parse_number(text, value, &parsed));
        assert_int_equal(parsed, value);
        assert_false(parse_number(text, value - 1, &parsed));
    }
    assert_false(parse_number("18446744073709551616", UINT64_MAX, &parsed));
}

TEST(lines_lose_their_bom_and_crlf)
{
    char text[] = "\xef\xbb\xbf"
                  "a\r\n\nb";
    char *rest = text;

    assert_string_equal(next_line(&rest), "a");
    assert_string_equal(next_line(&rest), "");
    assert_string_equal(next_line(&rest), "b");
    assert_null(next_line(&rest));
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_docker_reads_them),
        cmocka_unit_test(numbers_round_trip_up_to_their_limit),
        cmocka_unit_test(lines_lose_their_bom_and_crlf),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
