/* Seeded property tests for the parsers of names, options and headers. */
#include "unit.h"

#include <regex.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "build/changes.h"
#include "build/dockerfile.h"
#include "build/words.h"
#include "gpu/request.h"
#include "host/version.h"
#include "registry/auth.h"
#include "sandbox/mount_options.h"
#include "sandbox/network.h"
#include "store/reference.h"

/* Up to `most` of the words in `vocabulary`, which have '|' between them, run together. */
static char *babble(uint64_t *seed, const char *vocabulary, size_t most)
{
    autofree char *copy = xstrdup(vocabulary);
    AUTO(strlist) words = {};
    struct buffer text = {};

    for (char *rest = copy, *word; (word = strsep(&rest, "|"));)
        strlist_add(&words, word);
    for (size_t count = 1 + random_below(seed, most); words.items && count > 0; count--)
        buffer_printf(&text, "%s", words.items[random_below(seed, words.count)]);
    return buffer_take(&text);
}

TEST(names_expand_as_in_docker)
{
    static const char *const cases[][2] = {
        {"ubuntu", "docker.io/library/ubuntu:latest"},
        {"pytorch/pytorch:2.1", "docker.io/pytorch/pytorch:2.1"},
        {"index.docker.io/ubuntu", "docker.io/library/ubuntu:latest"},
        {"localhost:5000", "docker.io/library/localhost:5000"},
        {"localhost/a", "localhost/a:latest"},
        {"NVCR.io/a/b:T", "nvcr.io/a/b:T"},
        {"[::1]:5000/a", "[::1]:5000/a:latest"},
    };
    struct reference name;
    struct error err;

    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(reference_parse(cases[i][0], &name, &err), 0);
        assert_string_equal(reference_full(&name).text, cases[i][1]);
    }
}

TEST(names_follow_the_distribution_grammar_and_print_back)
{
#define PART "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
    regex_t grammar;
    uint64_t seed = 1;
    size_t accepted = 0;

    assert_int_equal(
        regcomp(&grammar, "^" PART "(/" PART ")*(:[a-z0-9_][a-z0-9_.-]*)?$", REG_EXTENDED), 0);
    for (int round = 0; round < 20000; round++) {
        autofree char *path = babble(&seed, "a|b7|library|localhost|/|/|.|_|-|:", 7);
        autofree char *text = xasprintf("%s/%s", round % 2 ? "docker.io" : "a.b:1", path);
        struct reference name, again;
        struct error err;
        bool valid = reference_parse(text, &name, &err) == 0;

        if (valid != (regexec(&grammar, path, 0, nullptr, 0) == 0))
            fail_msg("%s is %s", text, valid ? "accepted" : "refused");
        if (!valid)
            continue;
        accepted++;
        assert_int_equal(reference_parse(reference_short(&name).text, &again, &err), 0);
        assert_string_equal(reference_full(&again).text, reference_full(&name).text);
    }
    regfree(&grammar);
    assert_true(accepted > 1000);
}

TEST(a_clean_path_never_leads_up)
{
    uint64_t seed = 2;

    for (int round = 0; round < 5000; round++) {
        autofree char *path = babble(&seed, "a|.|..|/|/|...", 12), *clean = path_clean(path);
        autofree char *framed = xasprintf("/%s/", clean), *again = path_clean(clean);

        assert_true(!*clean ||
                    !(strstr(framed, "/../") || strstr(framed, "/./") || strstr(framed, "//")));
        assert_string_equal(again, clean);
    }
}

TEST(a_challenge_survives_quoting_and_other_schemes)
{
    uint64_t seed = 3;

    for (int round = 0; round < 3000; round++) {
        autofree char *scope = babble(&seed, "a|,|=|\"|\\| |realm=|Basic ", 8);
        AUTO(buffer) header = {};
        AUTO(challenge) challenge = {};
        AUTO(challenge) noise = {};

        buffer_printf(&header, "Basic realm=\"no\", bearer Realm = \"https://a/b\",scope=\"");
        for (const char *c = scope; *c; c++)
            buffer_printf(&header, "%s%c", strchr("\"\\", *c) ? "\\" : "", *c);
        buffer_printf(&header, "\" , service=s, Other service=no");
        challenge_parse(header.data, &challenge);
        challenge_parse(scope, &noise);
        assert_int_equal(challenge.scheme, CHALLENGE_BEARER);
        assert_string_equal(challenge.realm, "https://a/b");
        assert_string_equal(challenge.scope, scope);
        assert_string_equal(challenge.service, "s");
    }
}

TEST(an_accepted_mount_has_a_clean_absolute_target)
{
    int (*const readers[])(struct sandbox *, const char *, struct error *) = {
        sandbox_add_volume, sandbox_add_tmpfs, sandbox_add_mount};
    uint64_t seed = 4;
    size_t accepted = 0;

    for (size_t round = 0; round < 30000; round++) {
        autofree char *text = babble(&seed, "/a|/|..|:|,|ro|\"|=|type=bind|src=|dst=/b|size=1k", 6);
        AUTO(sandbox) sandbox = {};
        struct error err;

        if (readers[round % LENGTH(readers)](&sandbox, text, &err) < 0)
            continue;

        autofree char *clean = path_clean(sandbox.mounts[0].target);
        assert_true(*clean && sandbox.mounts[0].target[0] == '/');
        assert_string_equal(sandbox.mounts[0].target + 1, clean);
        accepted++;
    }
    assert_true(accepted > 1000);
}

TEST(accepted_ports_are_in_range)
{
    uint64_t seed = 5;
    size_t accepted = 0;

    for (int round = 0; round < 30000; round++) {
        autofree char *text = babble(&seed, "80|6553|5|6|0|:|:|-|/udp|[::1]|1.2.3.4", 7);
        AUTO(sandbox) sandbox = {};
        struct error err;

        if (sandbox_publish(&sandbox, text, &err) < 0)
            continue;
        assert_in_range(sandbox.ports->host, 1, 65536 - sandbox.ports->count);
        assert_in_range(sandbox.ports->container, 1, 65536 - sandbox.ports->count);
        accepted++;
    }
    assert_true(accepted > 100);
}

TEST(a_device_list_means_the_same_with_and_without_quotes)
{
    uint64_t seed = 6;

    for (int round = 0; round < 3000; round++) {
        autofree char *list = babble(&seed, "0,|12,|GPU-ab,|0000:3b:00.0,|1:2,", 5);
        autofree char *plain = xasprintf("device=%s7", list), *quoted = xasprintf("\"%s\"", plain);
        AUTO(gpu_wish) first = {};
        AUTO(gpu_wish) second = {};
        struct error err;

        assert_int_equal(gpu_wish_parse(plain, &(struct strlist){}, &first, &err), 0);
        assert_int_equal(gpu_wish_parse(quoted, &(struct strlist){}, &second, &err), 0);

        autofree char *a = strlist_join(&first.devices, ","),
                      *b = strlist_join(&second.devices, ",");
        assert_string_equal(a, plain + strlen("device="));
        assert_string_equal(a, b);
    }
}

TEST(versions_compare_by_number)
{
    uint64_t seed = 7;

    for (int round = 0; round < 3000; round++) {
        size_t a = random_below(&seed, 400), b = random_below(&seed, 400);
        autofree char *first = xasprintf("%zu.%zu", a / 20, a % 20);
        autofree char *second = xasprintf("%zu.%02zu.0", b / 20, b % 20);

        assert_int_equal(version_compare(first, second), (a > b) - (a < b));
    }
}

TEST(words_expand_as_in_a_shell)
{
    static const char *const cases[][2] = {
        {"$A-${A}_$UNSET$", "a.b.c-a.b.c_$"},
        {"${UNSET:-${EMPTY:-x}}${EMPTY-y}", "x"},
        {"${A:+1}${EMPTY:+2}${EMPTY+3}${UNSET+4}", "13"},
        {"${A#*.},${A##*.},${A%.*},${A%%.*}", "b.c,c,a.b,a"},
        {"'$A b'\"$A \\$A \\n\"\\ c d", "$A ba.b.c $A \\n c"},
        {"${UNSET:?why}${A/b/c}", "${UNSET:?why}${A/b/c}"},
    };
    AUTO(strlist) variables = {};

    strlist_split(&variables, "A=a.b.c EMPTY=", " ");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        autofree char *word = lexer_word(&(struct lexer){cases[i][0], &variables, '\\'});
        assert_string_equal(word, cases[i][1]);
    }
}

/* What Buildah would be given, with `prefix` before each image's name; or null. */
static char *rewrite_dockerfile(const char *text, const char *prefix)
{
    AUTO(dockerfile) file = {};
    struct buffer out = {};
    struct error err;

    if (dockerfile_parse(text, &(struct dockerfile_wish){"file"}, &file, &err) < 0)
        return nullptr;
    for (size_t i = 0; i < file.source_count; i++)
        if (dockerfile_needs(&file, &file.sources[i]))
            file.sources[i].alias = xasprintf("%s%s", prefix, file.sources[i].image);
    dockerfile_format(&file, &out);
    return buffer_take(&out);
}

TEST(a_dockerfile_keeps_its_lines_and_its_heredocs)
{
    autofree char *text = rewrite_dockerfile("FROM unused\n"
                                             "from node as node\n"
                                             "RUN python3 <<-'END' \\\n && true\n"
                                             "from torch import nn\n# kept\n\tEND\n"
                                             "FROM scratch\n"
                                             "RUN echo '<<NOT' $((1 << 2))\n"
                                             "FROM node\n"
                                             "ARG TOOLS=uv\n"
                                             "COPY --link --from=$TOOLS:1 --from=2 a b\n",
                                             "+");

    assert_string_equal(text, "\nFROM +node as node\n"
                              "RUN python3 <<-'END'  && true\n"
                              "from torch import nn\n# kept\n\tEND\n\n"
                              "FROM scratch\n"
                              "RUN echo '<<NOT' $((1 << 2))\n"
                              "FROM node\n"
                              "ARG TOOLS=uv\n"
                              "COPY --link --from=+uv:1 --from=1 a b\n");
}

TEST(a_rewritten_dockerfile_needs_all_of_its_stages)
{
    uint64_t seed = 8;
    int accepted = 0;

    for (int round = 0; round < 5000; round++) {
        autofree char *body = babble(&seed,
                                     "FROM a\n|FROM b AS a\n|FROM $X AS B\n|FROM \\\n b\n|\n|# c\n|"
                                     "COPY --from=0 x y\n|COPY --from=b x y\n|COPY --from=1 x y\n|"
                                     "RUN --mount=ro,from=a,dst=/ x\n|RUN <<E\nFROM z\nE\n",
                                     10);
        autofree char *text = xasprintf("ARG X=c\nFROM scratch\n%s", body);
        autofree char *once = rewrite_dockerfile(text, "i/");
        autofree char *twice = once ? rewrite_dockerfile(once, "") : nullptr;

        if (once) /* a stage's number may have become its name, which is as long */
            assert_int_equal(strlen(once), twice ? strlen(twice) : 0);
        accepted += once != nullptr;
    }
    assert_in_range(accepted, 1000, 4999);
}

TEST(any_text_is_a_dockerfile_and_a_change_or_is_refused)
{
    uint64_t seed = 9;

    for (int round = 0; round < 20000; round++) {
        autofree char *text = babble(
            &seed,
            "FROM |FROM a\n|ARG |ENV |COPY |RUN |USER |VOLUME |EXPOSE |CMD |--from=|--mount=|"
            "--|from=|$|${|}|:-|##|%|a|=|,|0| |\"|'|\\|\n|<<|[|]|AS",
            14);
        autofree char *rewritten = rewrite_dockerfile(text, "");
        autojson json_object *settings = json_object_new_object();
        struct error err = {};

        assert_true(!rewritten || strstr(rewritten, "FROM "));
        assert_true(apply_change(settings, text, &err) == 0 || err.code == EINVAL);
    }
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_expand_as_in_docker),
        cmocka_unit_test(names_follow_the_distribution_grammar_and_print_back),
        cmocka_unit_test(a_clean_path_never_leads_up),
        cmocka_unit_test(a_challenge_survives_quoting_and_other_schemes),
        cmocka_unit_test(an_accepted_mount_has_a_clean_absolute_target),
        cmocka_unit_test(accepted_ports_are_in_range),
        cmocka_unit_test(a_device_list_means_the_same_with_and_without_quotes),
        cmocka_unit_test(versions_compare_by_number),
        cmocka_unit_test(words_expand_as_in_a_shell),
        cmocka_unit_test(a_dockerfile_keeps_its_lines_and_its_heredocs),
        cmocka_unit_test(a_rewritten_dockerfile_needs_all_of_its_stages),
        cmocka_unit_test(any_text_is_a_dockerfile_and_a_change_or_is_refused),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
