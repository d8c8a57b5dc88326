/* The requests are Docker's own, which every registry takes: a POST, one PATCH of unknown length,
 * and a PUT with the digest. A registry drops an upload that broke off, so a new try starts over.
 */
#include "registry/upload.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "stream/digest.h"
#include "stream/queue.h"

constexpr int SEND_AHEAD = 4;

int blob_is_there(struct registry *registry, const struct descriptor *blob, struct error *err)
{
    autofree char *path = xasprintf("blobs/" DIGEST_PREFIX "%s", blob->digest.hex);
    AUTO(http_response) response = {};

    if (registry_send(registry, path, (struct http_request){.method = "HEAD"}, &response, err) == 0)
        return 1;
    /* Some refuse a look at a repository that is not there yet. */
    return err->code == ENOENT || (err->code == EACCES && response.status == 403) ? 0 : -1;
}

/* A registry that cannot mount begins an upload instead. */
int blob_mount(struct registry *registry, const struct descriptor *blob, const char *from,
               struct error *err)
{
    autofree char *digest = xasprintf(DIGEST_PREFIX "%s", blob->digest.hex);
    AUTO(http_response) response = {};
    AUTO(attempts) attempts = {};
    AUTO(buffer) path = {};

    buffer_printf(&path, "blobs/uploads/?");
    url_add_parameter(&path, "mount", digest);
    url_add_parameter(&path, "from", from);
    if (registry_send(registry, path.data, (struct http_request){.method = "POST"}, &response,
                      err) < 0)
        return response.status / 100 == 4 ? 0 : -1;
    if (response.status == 201)
        return 1;

    autofree char *begun = take_pointer(response.location);
    if (begun)
        registry_try(registry, begun, (struct http_request){.method = "DELETE"}, &attempts,
                     &response, err);
    return 0;
}

/* Sends one request of an upload, and moves *place on to where the registry wants the next. */
static int take_step(struct registry *registry, struct buffer *place, struct http_request request,
                     struct http_response *response, struct error *err)
{
    AUTO(attempts) attempts = {};

    if (registry_try(registry, place->data, request, &attempts, response, err) < 0)
        return -1;
    if (!response->location)
        return fail(err, EIO, "%s did not say where the upload goes on", registry->name);
    buffer_clear(place);
    buffer_printf(place, "%s", response->location);
    return 0;
}

static int send_content(struct registry *registry, const struct upload *upload,
                        struct buffer *place, struct descriptor *blob,
                        struct http_response *response, struct error *err)
{
    struct stream *content = upload->open(upload, err);
    _Atomic uint64_t size = 0;
    struct digest digest = {};

    if (!content)
        return -1;
    content = stream_with_count(stream_with_digest(content, &digest), &size);
    content = stream_in_thread(content, SEND_AHEAD);

    int result =
        take_step(registry, place,
                  (struct http_request){
                      .method = "PATCH", .upload = content, .cancelled = {upload->cancelled}},
                  response, err);
    stream_close(&content);
    if (result == 0 && !*digest.hex)
        return fail(err, EAGAIN, "%s answered before it had the whole blob", registry->name);
    blob->digest = digest;
    blob->size = size;
    return result;
}

static int try_upload(struct registry *registry, const struct upload *upload,
                      struct descriptor *blob, struct http_response *response, struct error *err)
{
    struct http_request request = {.method = "POST", .cancelled = {upload->cancelled}};
    AUTO(attempts) attempts = {};
    AUTO(buffer) place = {};

    buffer_printf(&place, "blobs/uploads/");
    if (take_step(registry, &place, request, response, err) < 0)
        return -1;
    if (send_content(registry, upload, &place, blob, response, err) == 0) {
        buffer_printf(&place, "%cdigest=sha256%%3A%s", strchr(place.data, '?') ? '&' : '?',
                      blob->digest.hex);
        request.method = "PUT";
        if (registry_try(registry, place.data, request, &attempts, response, err) == 0)
            return 0;
    }
    if (response->status == 404 || response->status == 416) /* it has lost track of the upload */
        err->code = EAGAIN;
    if (response->status == 413)
        error_append(err, "; a proxy in front of it limits the size of a request");
    return -1;
}

int blob_upload(struct registry *registry, const struct upload *upload, struct descriptor *blob,
                struct error *err)
{
    const struct http_request waiting = {.cancelled = {upload->cancelled}};
    AUTO(http_response) response = {};
    AUTO(attempts) attempts = {};

    while (try_upload(registry, upload, blob, &response, err) < 0)
        if (!registry_should_retry(registry, &waiting, &response, &attempts, err))
            return attempts.failures > 1
                       ? fail_within(err, "the upload failed %u times", attempts.failures)
                       : -1;
    return 0;
}
