"""A server in front of the real registry, for what that cannot do: tokens, redirects and faults."""

import contextlib
import http.client
import http.server
import json
import threading
import urllib.parse


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        front = self.server.front
        url = urllib.parse.urlsplit(self.path)
        self.body = self.read_body()
        form = self.body.decode() if "form" in self.headers.get("Content-Type", "") else ""
        self.route = url.path
        self.query = dict(urllib.parse.parse_qsl(url.query or form))
        self.is_blob = "/blobs/" in url.path
        front.received += len(self.body)
        front.requests.append((url.path, dict(self.headers)))
        if not (front.intercept and front.intercept(self)):
            self.forward()

    do_POST = do_PUT = do_PATCH = do_HEAD = do_DELETE = do_GET

    def read_body(self):
        """A chunked one breaks off once the front's `cuts_upload(size so far)` is true."""
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline() or b"-1", 16):
            if size < 0 or self.server.front.cuts_upload(len(body)):
                raise ConnectionAbortedError
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)

    def answer(self, status, body=b"", cut=None, **headers):
        """With `cut`, only so many bytes are sent, and the connection is then dropped."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.server.front.sent.append((self.route, len(body[:cut])))
        self.wfile.write(body[:cut] if self.command != "HEAD" else b"")
        self.close_connection = cut is not None
        return True

    def forward(self, ranges=True, cut=None, change=lambda body: body):
        wanted = ["Accept", "Content-Type", "Host", *["Range"] * ranges]
        headers = {name: self.headers[name] for name in wanted if name in self.headers}
        with contextlib.closing(http.client.HTTPConnection(self.server.front.upstream)) as registry:
            registry.request(self.command, self.path, self.body or None, headers)
            response = registry.getresponse()
            kept = ("Content-Range", "Content-Type", "Location", "Link")
            passed = {k: v for k, v in response.getheaders() if k in kept}
            return self.answer(response.status, change(response.read()), cut, **passed)


class Front:
    """`intercept(request)` returns true if it has answered the request."""

    def __init__(self, registry, intercept=None, tls=None):
        self.upstream = registry.host
        self.intercept = intercept
        self.requests, self.sent, self.received = [], [], 0
        self.cuts_upload = lambda size: False
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.socket.listen(256)
        self.server.front = self
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.host = f"localhost:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def bytes_sent(self, digest):
        return sum(size for path, size in self.sent if path.endswith(digest))

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class TokenServer:
    """Asks for a Bearer token, and honours each for `uses` requests."""

    def __init__(self, accepts, uses=100):
        self.accepts, self.uses, self.left = accepts, uses, {}

    def __call__(self, request):
        if request.route == "/token":
            if not self.accepts(request) or request.query["service"] != "a&b":
                return request.answer(401)
            self.left[f"Bearer t{len(self.left)}"] = self.uses
            return request.answer(200, json.dumps({"token": f"t{len(self.left) - 1}"}).encode())
        token = request.headers.get("Authorization")
        if self.left.get(token, 0) > 0:
            self.left[token] -= 1
            return False
        challenge = f'Bearer realm="http://{request.headers["Host"]}/token",service="a&b"'
        return request.answer(401, WWW_Authenticate=challenge)
