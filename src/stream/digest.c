#include "stream/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

struct hasher {
    struct stream stream;
    struct stream *source;
    struct digest *digest;
    EVP_MD_CTX *context; /* Null after the end */
};

static EVP_MD_CTX *hash_begin()
{
    EVP_MD_CTX *context = must_allocate(EVP_MD_CTX_new());

    if (!EVP_DigestInit(context, EVP_sha256()))
        abort();
    return context;
}

static struct digest hash_end(EVP_MD_CTX *context)
{
    uint8_t bytes[SHA256_DIGEST_LENGTH];
    struct digest digest;

    EVP_DigestFinal(context, bytes, nullptr);
    EVP_MD_CTX_free(context);
    format_hex(digest.hex, bytes, sizeof bytes);
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    EVP_MD_CTX *context = hash_begin();

    EVP_DigestUpdate(context, data, size);
    return hash_end(context);
}

int digest_check(const struct digest *actual, const struct digest *expected, struct error *err)
{
    if (equal(actual->hex, expected->hex))
        return 0;
    return fail(err, EBADMSG, "wrong digest: expected sha256:%s, but the content has sha256:%s",
                expected->hex, actual->hex);
}

static int read_hasher(struct stream *stream, struct chunk **chunk, struct error *err)
{
    struct hasher *hasher = (struct hasher *)stream;
    int more = hasher->context ? hasher->source->read(hasher->source, chunk, err) : 0;

    if (more > 0)
        EVP_DigestUpdate(hasher->context, (*chunk)->data, (*chunk)->size);
    if (more != 0 || !hasher->context)
        return more;

    struct digest actual = hash_end(take_pointer(hasher->context));
    if (*hasher->digest->hex)
        return digest_check(&actual, hasher->digest, err);
    *hasher->digest = actual;
    return 0;
}

static void close_hasher(struct stream *stream)
{
    struct hasher *hasher = (struct hasher *)stream;

    EVP_MD_CTX_free(hasher->context);
    stream_close(&hasher->source);
    free(hasher);
}

struct stream *stream_with_digest(struct stream *source, struct digest *digest)
{
    struct hasher *hasher = xmalloc(sizeof *hasher);

    *hasher = (struct hasher){{read_hasher, close_hasher}, source, digest, hash_begin()};
    return &hasher->stream;
}
