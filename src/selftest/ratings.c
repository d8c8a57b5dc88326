#include "selftest/ratings.h"

#include "base/alloc.h"
#include "base/text.h"
#include "selftest/number.h"

/* For one multiprocessor, from NVIDIA's papers on each architecture. The tensor cores' operations
 * are dense ones in a clock, and a GeForce has half of them where `halved` is set. */
static const struct design {
    int sm;
    int cores, tensor_operations;
    bool halved;
    double nvlink;
} designs[] = {
    {50, 128},
    {52, 128},
    {53, 128},
    {60, 64, .nvlink = 20e9},
    {61, 128},
    {62, 128},
    {70, 64, 1024, .nvlink = 25e9},
    {72, 64, 1024},
    {75, 64, 1024, true, 25e9},
    {80, 64, 2048, .nvlink = 25e9},
    {86, 128, 1024, true, 14.06e9},
    {87, 128, 2048},
    {89, 128, 1024, true},
    {90, 128, 4096, .nvlink = 25e9},
    {100, 128, 8192, .nvlink = 50e9},
    {103, 128, 8192, .nvlink = 50e9},
    {120, 128, 1024, true},
    {121, 128, 1024},
};

static const struct design *design_of(json_object *gpu)
{
    static const struct design unknown = {};
    double sm = 10 * number_of(gpu, "major") + number_of(gpu, "minor");

    for (size_t i = 0; i < LENGTH(designs); i++)
        if (designs[i].sm == sm)
            return &designs[i];
    return &unknown;
}

static double if_known(double value)
{
    return value > 0 ? value : NAN;
}

double cores_per_processor(json_object *gpu)
{
    return if_known(design_of(gpu)->cores);
}

/* The clock is in kHz, and data moves on both of its edges. The clock that an integrated GPU
 * reports does not tell the speed of the host's memory. */
double rated_memory(json_object *gpu)
{
    if (number_of(gpu, "integrated") > 0)
        return NAN;
    return if_known(2e3 * number_of(gpu, "memoryClockRate") * number_of(gpu, "memoryBusWidth") / 8);
}

static double per_second(json_object *gpu, double per_clock)
{
    return if_known(per_clock * number_of(gpu, "multiProcessorCount") * 1e3 *
                    number_of(gpu, "clockRate"));
}

double rated_single(json_object *gpu)
{
    return per_second(gpu, 2 * cores_per_processor(gpu));
}

double rated_half(json_object *gpu)
{
    const struct design *design = design_of(gpu);
    const char *name = json_get_string(gpu, "name");

    /* These are sold with slower tensor cores than their chips have. */
    name = name ? name : "";
    if (ends_with(name, " H20") || strstr(name, " H20-"))
        return per_second(gpu, design->tensor_operations / 4.0);
    if ((design->halved && strstr(name, "GeForce")) || ends_with(name, " L40") ||
        ends_with(name, " A10G"))
        return per_second(gpu, design->tensor_operations / 2.0);
    return per_second(gpu, design->tensor_operations);
}

double rated_nvlink(json_object *gpu)
{
    return if_known(design_of(gpu)->nvlink);
}
