/* The loader's cache, against the one that this machine's ldconfig wrote. */
#include "unit.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "host/loader_cache.h"

static void read_real(struct buffer *file, struct loader_cache *cache)
{
    struct error err;

    assert_int_equal(file_read(AT_FDCWD, LOADER_CACHE, SIZE_MAX, file, &err), 0);
    loader_cache_parse(file, cache);
    assert_non_null(loader_cache_find(cache, "libc.so.6"));
}

static void assert_survives_writing(const struct loader_cache *cache)
{
    AUTO(buffer) file = {};
    AUTO(loader_cache) again = {};

    loader_cache_format(cache, &file);
    loader_cache_parse(&file, &again);
    assert_int_equal(again.count, cache->count);
    assert_int_equal(again.subdirectory_count, cache->subdirectory_count);
    for (size_t i = 0; i < cache->count; i++) {
        assert_string_equal(again.entries[i].name, cache->entries[i].name);
        assert_string_equal(again.entries[i].path, cache->entries[i].path);
        assert_true(again.entries[i].hwcap == cache->entries[i].hwcap);
    }
    for (size_t i = 0; i < cache->subdirectory_count; i++)
        assert_string_equal(again.subdirectories[i], cache->subdirectories[i]);
}

TEST(names_put_in_any_order_come_out_in_ldconfigs)
{
    AUTO(buffer) file = {};
    AUTO(loader_cache) real = {};
    AUTO(loader_cache) rebuilt = {};
    uint64_t seed = 1;
    size_t next = 0;

    read_real(&file, &real);
    for (size_t round = 0; round < 3 * real.count; round++) {
        size_t i = round < 2 * real.count ? random_below(&seed, real.count) : round % real.count;
        loader_cache_put(&rebuilt, real.entries[i].name, real.entries[i].path);
    }
    for (size_t i = 0; i < real.count && next < rebuilt.count; i++)
        if (i == 0 || !equal(real.entries[i].name, real.entries[i - 1].name))
            assert_string_equal(rebuilt.entries[next++].name, real.entries[i].name);
    assert_int_equal(next, rebuilt.count);
    *array_append(rebuilt.subdirectories, rebuilt.subdirectory_count) = "x86-64-v3";
    assert_survives_writing(&rebuilt);
}

TEST(the_current_format_is_found_after_the_old_one)
{
    AUTO(buffer) file = {};
    AUTO(buffer) both = {};
    AUTO(loader_cache) real = {};
    AUTO(loader_cache) parsed = {};
    const uint32_t old[1 + 3 * 2] = {2};

    read_real(&file, &real);
    buffer_add(&both, "ld.so-1.7.0", 12);
    buffer_add(&both, old, sizeof old);
    buffer_add(&both, file.data, file.size);
    loader_cache_parse(&both, &parsed);
    assert_int_equal(parsed.count, real.count);
    assert_string_equal(loader_cache_find(&parsed, "libc.so.6"),
                        loader_cache_find(&real, "libc.so.6"));
}

TEST(a_damaged_cache_still_gives_a_valid_one)
{
    AUTO(buffer) file = {};
    AUTO(loader_cache) real = {};
    uint64_t seed = 2;

    read_real(&file, &real);
    for (int round = 0; round < 300; round++) {
        AUTO(buffer) damaged = {};
        AUTO(loader_cache) cache = {};

        buffer_add(&damaged, file.data, round % 3 ? file.size : 1 + random_below(&seed, file.size));
        for (int hits = 0; hits < 8; hits++)
            damaged.data[random_below(&seed, hits % 2 ? damaged.size : 1 + damaged.size % 99)] =
                (char)random_next(&seed);
        loader_cache_parse(&damaged, &cache);
        loader_cache_put(&cache, "libcuda.so.1", "/usr/lib/libcuda.so.1");
        assert_survives_writing(&cache);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_put_in_any_order_come_out_in_ldconfigs),
        cmocka_unit_test(the_current_format_is_found_after_the_old_one),
        cmocka_unit_test(a_damaged_cache_still_gives_a_valid_one),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
