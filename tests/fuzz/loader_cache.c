/* Whatever an image's ld.so.cache holds, the one that we write from it has our library. */
#include "host/loader_cache.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(buffer) file = {};
    AUTO(buffer) written = {};
    AUTO(loader_cache) cache = {};
    AUTO(loader_cache) again = {};

    buffer_add(&file, data, size);
    loader_cache_parse(&file, &cache);
    loader_cache_put(&cache, "libcuda.so.1", "/driver/libcuda.so.1");
    loader_cache_format(&cache, &written);
    loader_cache_parse(&written, &again);
    MUST(again.count == cache.count);
    MUST(equal(loader_cache_find(&again, "libcuda.so.1"), "/driver/libcuda.so.1"));
    return 0;
}
