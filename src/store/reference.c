#include "store/reference.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

constexpr int MAX_NAME = 255;
constexpr int MAX_TAG = 128;

static bool consists_of(const char *text, const char *characters)
{
    return *text && text[strspn(text, characters)] == '\0';
}

bool is_hex(const char *text)
{
    return consists_of(text, DIGITS "abcdef");
}

bool is_digest_hex(const char *text)
{
    return is_hex(text) && strlen(text) == sizeof(struct digest) - 1;
}

int digest_parse(const char *text, struct digest *digest, struct error *err)
{
    const char *hex = text ? after_prefix(text, DIGEST_PREFIX) : nullptr;

    if (!hex || !is_digest_hex(hex))
        return fail(err, EINVAL, "the digest '%.140s' is not sha256: and 64 lower-case hex digits",
                    text ? text : "");
    memcpy(digest->hex, hex, sizeof digest->hex);
    return 0;
}

/* Steps over a host name or a bracketed IPv6 address. Null if there is neither. */
static const char *skip_host(const char *text)
{
    if (*text == '[') {
        size_t length = strspn(text + 1, DIGITS "abcdefABCDEF:");
        return length > 0 && text[1 + length] == ']' ? text + length + 2 : nullptr;
    }
    for (;; text++) {
        size_t length = strspn(text, DIGITS LOWER UPPER "-");
        if (length == 0 || text[0] == '-' || text[length - 1] == '-')
            return nullptr;
        text += length;
        if (*text != '.')
            return text;
    }
}

bool is_registry_name(const char *text)
{
    const char *rest = skip_host(text);
    uint64_t port;

    return rest && strlen(text) <= MAX_NAME &&
           (!*rest || (*rest == ':' && parse_number(rest + 1, UINT16_MAX, &port)));
}

char *registry_canonical_name(const char *text)
{
    const char *scheme_end = strstr(text, "://"), *host = scheme_end ? scheme_end + 3 : text;
    autofree char *name = xstrndup(host, strcspn(host, "/"));

    if (is_one_of(lower_case(name), "index.docker.io registry-1.docker.io"))
        return xstrdup(DOCKER_HUB);
    return take_pointer(name);
}

/* Runs of letters and digits, joined by "/", ".", "_", "__" or any number of "-". */
static bool is_repository(const char *text)
{
    for (size_t length; (length = strspn(text, DIGITS LOWER)) > 0;) {
        text += length;
        if (!*text)
            return true;
        if (*text == '-')
            text += strspn(text, "-");
        else if (after_prefix(text, "__"))
            text += 2;
        else if (strchr("/._", *text))
            text++;
    }
    return false;
}

/* Cuts the tag and the digest off `name`. */
static int take_version(char *name, struct reference *reference, struct error *err)
{
    char *at = strchr(name, '@');
    struct digest digest;

    if (at)
        *at = '\0';

    char *colon = strrchr(name, ':');
    const char *tag = "latest";
    if (colon && !strchr(colon, '/')) {
        *colon = '\0';
        tag = colon + 1;
    }
    if (!consists_of(tag, DIGITS LOWER UPPER "_.-") || strchr(".-", *tag) || strlen(tag) > MAX_TAG)
        return fail(err, EINVAL, "a tag has up to %d letters, digits, '_', '.' and '-'", MAX_TAG);
    if (at && digest_parse(at + 1, &digest, err) < 0)
        return -1;
    snprintf(reference->version, sizeof reference->version, "%s", at ? at + 1 : tag);
    return 0;
}

static int parse(char *name, struct reference *reference, struct error *err)
{
    if (strstr(name, "://"))
        return fail(err, EINVAL, "leave out the part up to '://'");
    if (take_version(name, reference, err) < 0)
        return -1;

    size_t first = strcspn(name, "/");
    const char *host = DOCKER_HUB, *path = name;
    if (name[first] && (strcspn(name, ".:" UPPER) < first || after_prefix(name, "localhost/"))) {
        name[first] = '\0';
        host = name;
        path = name + first + 1;
    }
    if (!is_registry_name(host))
        return fail(err, EINVAL, "'%s' is not a registry's HOST[:PORT]", host);
    if (strpbrk(path, UPPER))
        return fail(err, EINVAL, "the repository must be in lower case");
    if (!is_repository(path))
        return fail(err, EINVAL, "expected [REGISTRY/]NAME[:TAG][@DIGEST]");

    /* A host that only its capitals mark as one would, in lower case, be a user of Docker Hub. */
    bool needs_capitals = !strpbrk(host, ".:") && strcasecmp(host, "localhost") != 0;
    autofree char *registry = needs_capitals ? xstrdup(host) : registry_canonical_name(host);
    const char *prefix = equal(registry, DOCKER_HUB) && !strchr(path, '/') ? "library/" : "";
    if (strlen(registry) + 1 + strlen(prefix) + strlen(path) > MAX_NAME)
        return fail(err, EINVAL, "it is longer than %d characters", MAX_NAME);
    stpcpy(reference->registry, registry);
    stpcpy(stpcpy(reference->repository, prefix), path);
    return 0;
}

int reference_parse(const char *text, struct reference *reference, struct error *err)
{
    autofree char *name = xstrdup(text);

    if (is_digest_hex(text))
        return fail(err, EINVAL, "'%s' is an image id, not a name", text);
    if (parse(name, reference, err) < 0)
        return fail_within(err, "'%.300s' is not an image name", text);
    return 0;
}

bool reference_is_digest(const struct reference *reference)
{
    return after_prefix(reference->version, DIGEST_PREFIX);
}

struct reference_text reference_name(const struct reference *reference)
{
    const char *official = after_prefix(reference->repository, "library/");
    struct reference_text name;

    /* Without the registry, a path such as a.b/c would read as one on the registry a.b. */
    size_t first = strcspn(reference->repository, "/");
    if (!equal(reference->registry, DOCKER_HUB) || memchr(reference->repository, '.', first) ||
        after_prefix(reference->repository, "localhost/"))
        snprintf(name.text, sizeof name.text, "%s/%s", reference->registry, reference->repository);
    else
        stpcpy(name.text, official && !strchr(official, '/') ? official : reference->repository);
    return name;
}

struct reference_text reference_short(const struct reference *reference)
{
    struct reference_text name = reference_name(reference);

    stpcpy(stpcpy(strchr(name.text, '\0'), reference_is_digest(reference) ? "@" : ":"),
           reference->version);
    return name;
}

struct reference_text reference_full(const struct reference *reference)
{
    struct reference_text name;

    snprintf(name.text, sizeof name.text, "%s/%s%c%s", reference->registry, reference->repository,
             reference_is_digest(reference) ? '@' : ':', reference->version);
    return name;
}
