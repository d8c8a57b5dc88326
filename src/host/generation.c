#include "host/generation.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/strlist.h"
#include "base/text.h"

/* From NVIDIA's driver installation guide and the CUDA toolkit's release notes. */
static const struct generation generations[] = {
    {0, "Fermi", 0, 390, "3.0", "8.0"},      {30, "Kepler", 0, 470, "4.2", "10.2"},
    {35, "Kepler", 0, 470, "5.0", "11.8"},   {50, "Maxwell", 0, 580, "6.0", "12.9"},
    {60, "Pascal", 367, 580, "8.0", "12.9"}, {70, "Volta", 384, 580, "9.0", "12.9"},
    {75, "Turing", 410, 0, "10.0"},          {80, "Ampere", 450, 0, "11.0"},
    {86, "Ampere", 455, 0, "11.0"},          {89, "Ada", 520, 0, "11.0"},
    {90, "Hopper", 520, 0, "11.8"},          {100, "Blackwell", 570, 0, "12.8"},
    {107, "Rubin", 615, 0, "13.4"},          {110, "Blackwell", 580, 0, "13.0"},
    {120, "Blackwell", 570, 0, "12.8"},
};

static const struct {
    unsigned first, last, sm;
} devices[] = {
    {0x06c0, 0x06df, 20},  {0x0dc0, 0x0e3f, 21},  {0x0f00, 0x0f3f, 21},  {0x0fc0, 0x0fff, 30},
    {0x1000, 0x103f, 35},  {0x1040, 0x117f, 21},  {0x1180, 0x11ff, 30},  {0x1200, 0x127f, 21},
    {0x1280, 0x12bf, 35},  {0x1340, 0x13bf, 50},  {0x13c0, 0x143f, 52},  {0x15f0, 0x15ff, 60},
    {0x1600, 0x167f, 52},  {0x1740, 0x17bf, 50},  {0x17c0, 0x17ff, 52},  {0x1b00, 0x1d7f, 61},
    {0x1d80, 0x1dff, 70},  {0x1e00, 0x1fff, 75},  {0x2080, 0x20ff, 80},  {0x2180, 0x21ff, 75},
    {0x2200, 0x22ff, 86},  {0x2300, 0x237f, 90},  {0x2400, 0x25ff, 86},  {0x2680, 0x28ff, 89},
    {0x2900, 0x29ff, 100}, {0x2b00, 0x2dff, 120}, {0x2e00, 0x2e7f, 121}, {0x2f00, 0x2fff, 120},
    {0x3180, 0x31ff, 103},
};

/* The first row that fits counts. A pattern fits one word of the name, or two in a row. */
static const struct {
    const char *patterns;
    unsigned sm;
    int brand;
} models[] = {
    {"b300 gb300", 103, BRAND_TESLA},
    {"b100 b200 gb200", 100, BRAND_TESLA},
    {"gb10", 121, BRAND_GEFORCE},
    {"rtx-50[5-9]0* 50[6-9]0", 120, BRAND_GEFORCE},
    {"rtx-*-blackwell rtx-pro", 120, -1},
    {"h100* h200* h800 h20 gh200 hopper", 90, BRAND_TESLA},
    {"l4 l40 l40s l20 l2", 89, BRAND_TESLA},
    {"rtx-40[5-9]0* 40[6-9]0", 89, BRAND_GEFORCE},
    {"ada", 89, -1},
    {"a100 a800 a30 a100x", 80, BRAND_TESLA},
    {"a10 a10g a16 a2 a40", 86, BRAND_TESLA},
    {"rtx-30[5-9]0* rtx-2050 30[6-9]0", 86, BRAND_GEFORCE},
    {"rtx-a[0-9]* a[1-6][05]00", 86, -1},
    {"t4 t4g", 75, BRAND_TESLA},
    {"rtx-20[6-8]0* gtx-16[0-9]0* titan-rtx mx[45]50", 75, BRAND_GEFORCE},
    {"quadro-rtx t[4-6][05]0 t[12][02]00", 75, -1},
    {"v100 v100s", 70, BRAND_TESLA},
    {"titan-v", 70, BRAND_GEFORCE},
    {"gv100", 70, -1},
    {"p100", 60, BRAND_TESLA},
    {"gp100", 60, -1},
    {"p4 p6 p40", 61, BRAND_TESLA},
    {"gtx-10[5-8]0* gt-1030 titan-xp x-pascal mx150 mx[23][35]0", 61, BRAND_GEFORCE},
    {"p[1-6][02]00 p[4-6][02]0", 61, -1},
    {"m4 m6 m40 m60", 52, BRAND_TESLA},
    {"m10", 50, BRAND_TESLA},
    {"gtx-9[56]0m gtx-750* 9[234]0m* mx1[13]0", 50, BRAND_GEFORCE},
    {"gtx-9[5-8]0* titan-x", 52, BRAND_GEFORCE},
    {"m[2-6]000", 52, -1},
    {"k80", 37, BRAND_TESLA},
    {"k20* k40 k40[cm]", 35, BRAND_TESLA},
    {"gtx-780* gt-7[123]0 gtx-titan", 35, BRAND_GEFORCE},
    {"gtx-6[5-9]0* gtx-7[67]0", 30, BRAND_GEFORCE},
};

const struct generation *generation_of(unsigned sm)
{
    size_t i = LENGTH(generations) - 1;

    while (generations[i].sm > sm)
        i--;
    return &generations[i];
}

void driver_need_add(struct driver_need *need, unsigned sm)
{
    const struct generation *generation = generation_of(sm);

    if (sm == 0)
        return;
    if (generation->first_branch > need->first_branch)
        need->first_branch = generation->first_branch;
    if (!need->oldest_sm || sm < need->oldest_sm)
        need->oldest_sm = sm, need->last_branch = generation->last_branch;
    if (sm > need->newest_sm)
        need->newest_sm = sm;
}

bool driver_need_allows_open(const struct driver_need *need)
{
    return !need->oldest_sm || need->oldest_sm >= FIRST_OPEN_SM;
}

bool driver_need_is_met(const struct driver_need *need, unsigned branch, bool is_open)
{
    return branch >= need->first_branch && (!need->last_branch || branch <= need->last_branch) &&
           (is_open ? driver_need_allows_open(need) : need->newest_sm < FIRST_OPEN_ONLY_SM);
}

bool driver_need_can_be_met(const struct driver_need *need)
{
    return driver_need_is_met(need, need->first_branch, driver_need_allows_open(need));
}

unsigned sm_of_device(unsigned id)
{
    for (size_t i = 0; i < LENGTH(devices); i++)
        if (id >= devices[i].first && id <= devices[i].last)
            return devices[i].sm;
    return 0;
}

/* "RTX4090" and "Tesla V100-SXM2" become "-rtx-4090-" and "-tesla-v100-sxm2-". */
static char *join_words(const char *name)
{
    struct buffer words = {};

    buffer_add(&words, "-", 1);
    for (; *name; name++) {
        bool is_word = isalnum((unsigned char)*name);
        if (isdigit((unsigned char)*name) && ends_with(words.data, "tx"))
            buffer_add(&words, "-", 1);
        if (is_word || !ends_with(words.data, "-"))
            buffer_printf(&words, "%c", is_word ? tolower((unsigned char)*name) : '-');
    }
    buffer_add(&words, "-", 1);
    return buffer_take(&words);
}

unsigned sm_of_model(const char *name, int *brand)
{
    autofree char *words = join_words(name);

    for (size_t i = 0; i < LENGTH(models); i++) {
        AUTO(strlist) patterns = {};

        strlist_split(&patterns, models[i].patterns, " ");
        for (size_t j = 0; j < patterns.count; j++) {
            autofree char *pattern = xasprintf("*-%s-*", patterns.items[j]);
            if (fnmatch(pattern, words, 0) == 0)
                return *brand = models[i].brand, models[i].sm;
        }
    }
    return 0;
}
